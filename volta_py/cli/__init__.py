"""The `volta` command."""
