"""All that differs between Linux, macOS and Windows. The rest of Kraal names no system."""
