from typing import Literal

Verb = Literal["absdiff", "subtract", "multiply", "add", "divide"]
