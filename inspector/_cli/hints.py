"""Messages are written for Python, and name its arguments. This says what those are on the command line."""

import re

_OPTIONS = {
    "dims=": "--dim AXIS=SIZE",
    "shapes=": "--shape INPUT=1x3x224x224",
    "data_folder=": "--data-folder FOLDER",
    "`inputs`": "--inputs FILE",
    "timeout=": "--timeout SECONDS",
    "outputs=": "--outputs OUTPUT=KEY",
    "steps=": "--steps N",
    "config=": "--config KEY=VALUE",
    "python=": "--python PATH",
    "without=": "--without REMEDY",
}


def options_for(message: str) -> str:
    """One sentence, or an empty string if the message names no such argument."""
    if "set_input_shapes(" in message:  # --do spells it as Python does
        return ""
    named = [f"{word} is {option}" for word, option in _OPTIONS.items() if re.search(rf"(?<!\w){word}", message)]
    return f"On the command line, {' and '.join(named)}." if named else ""
