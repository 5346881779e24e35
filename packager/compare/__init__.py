"""What changed between two releases, and what that does to those who upgrade."""
