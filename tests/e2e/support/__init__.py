"""What the end-to-end tests share. conftest.py hands it out as fixtures."""
