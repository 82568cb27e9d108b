"""The methods of `normalize`."""
