"""What each command does. Only `giemsa.cli` uses this package."""
