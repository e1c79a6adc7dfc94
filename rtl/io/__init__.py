"""What joins the core to the world outside: memories, buses and links."""
