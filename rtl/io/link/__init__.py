"""The serial link between a host and the core; docs/link.md describes it."""
