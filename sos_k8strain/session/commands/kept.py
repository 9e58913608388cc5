"""`%inputs`: what the kernel keeps for every later run."""

from sos_k8strain.cell.data_command import words_of
from sos_k8strain.core import phrases
from sos_k8strain.core.errors import CellError, TransferError
from sos_k8strain.runtime.codec.variables import EncodedValue
from sos_k8strain.session.run.slot import RunSlot
from sos_k8strain.session.transfer.scanning import scan_all


def inputs_command(argument: str, slot: RunSlot) -> str:
    action, *names = words_of(argument.replace(",", " ")) or ["list"]
    if action.lower() == "list" and not names:
        return _listing(slot)
    if action.lower() != "drop" or not names:
        raise CellError("%inputs takes nothing, to list what is kept, or `drop NAME`.")
    kept = [*slot.inputs.names, *slot.inputs.refused, *slot.setups.names]
    for name in (name for name in names if name not in kept):
        guess = phrases.nearest(name, kept)
        advice = f"Did you mean {guess}?" if guess else "%inputs lists them."
        raise CellError(f"No input or %setup cell is called {phrases.excerpt(name)}, so nothing was dropped. {advice}")
    lines = [_drop(name, slot) for name in dict.fromkeys(names)]
    if slot.run and not slot.run.gone:
        lines.append("The current run keeps its variables.")
    return "\n".join(lines)


def _drop(name: str, slot: RunSlot) -> str:
    if name not in (*slot.inputs.names, *slot.inputs.refused):
        slot.setups.drop(name)
        return f"Dropped the cell %setup={name}."
    slot.inputs.withdraw(name)
    again = f" The cell %setup={name} is still kept: the same command drops it next." * (name in slot.setups.names)
    return f"Dropped the input {name}.{again}"


def _listing(slot: RunSlot) -> str:
    rows = [(name, "input", _size_of(name, encoded)) for name, encoded in slot.inputs.encoded.items()]
    rows += [(each.name, "%setup", phrases.count(len(each.code.strip().splitlines()), "line")) for each in slot.setups]
    if not rows:
        return "Nothing is kept. %get brings an input, and %setup=NAME keeps a cell."
    table = phrases.columns([("NAME", "KIND", "SIZE"), *rows])
    return f"Every later run gets these. `%inputs drop NAME` forgets one.\n{table}"


def _size_of(name: str, encoded: EncodedValue) -> str:
    try:
        contents = scan_all(encoded.paths, name).values()
    except TransferError as refusal:
        return str(refusal)
    if not contents:
        return phrases.size(len(encoded.data))
    sources = phrases.listing((str(each.source) for each in contents), most=3)
    return f"{phrases.files([size for each in contents for size in each.sizes])}, from {sources}"
