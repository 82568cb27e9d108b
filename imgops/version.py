"""The version of imgops. The build reads it from this file."""

VERSION = "0.3.0"
