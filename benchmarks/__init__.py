"""Speed and memory, each beside its baseline. docs/internals/performance.md has the figures."""
