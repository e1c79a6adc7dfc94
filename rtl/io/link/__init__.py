"""What every link between a host and the core shares, and the serial one; see docs/link.md."""
