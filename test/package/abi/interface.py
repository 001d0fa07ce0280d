"""Describes a library's public interface for abidiff, or compares it with such a description.

    interface.py describe INCLUDE_FOLDER LIBRARY
    interface.py compare INCLUDE_FOLDER LIBRARY BASELINE

abidw alone would keep the private symbols, and the files and order of the sources. abidiff alone
can excuse fields at a struct's end, but then overlooks other changes to that struct.
"""

import subprocess
import sys
import tempfile
from xml.etree.ElementTree import Element, SubElement, fromstring, indent, parse, tostring

NOISE = ("visibility", "binding", "mangled-name", "filepath", "line", "column")
PREFIXES = {"class-decl": "struct ", "enum-decl": "enum ", "union-decl": "union "}


class Types:
    """Gathers the types that the interface uses, each once, under an id that reads like C."""

    def __init__(self, corpus: Element) -> None:
        self.known = {node.attrib["id"]: node for node in corpus.iterfind(".//*[@id]")}
        self.used: dict[str, Element] = {}
        self.seen: set[str] = set()

    def spell(self, node: Element) -> str:
        inner = [
            self.spell(self.known[part.attrib["type-id"]])
            for part in ([] if node.get("name") else node.iter())
            if "type-id" in part.attrib
        ]
        match node.tag:
            case "pointer-type-def":
                return f"{inner[0]} *"
            case "qualified-type-def":
                return " ".join(inner + [q for q in ("const", "volatile") if node.get(q) == "yes"])
            case "array-type-def":
                return inner[0] + "".join(self.spell(extent) for extent in node)
            case "subrange":
                return f"[{node.attrib['length']}]"
            case "function-type":
                return f"{inner[-1]} ({', '.join(inner[:-1])})"
        return PREFIXES.get(node.tag, "") + node.attrib["name"]

    def use(self, type_id: str) -> str:
        node = self.known[type_id]
        name = self.spell(node)
        if type_id not in self.seen:
            self.seen.add(type_id)
            if name not in self.used or self.used[name].get("is-declaration-only"):
                self.used[name] = self.copy(node)
        return name

    def copy(self, node: Element) -> Element:
        kept = {key: value for key, value in node.attrib.items() if key not in NOISE}
        if node.tag == "parameter":  # its name and its own const are the definition's affair
            kept.pop("name", None)
            while self.known[kept["type-id"]].tag == "qualified-type-def":
                kept["type-id"] = self.known[kept["type-id"]].attrib["type-id"]
        if "id" in kept:
            kept["id"] = self.spell(node)
        if "type-id" in kept:
            kept["type-id"] = self.use(kept["type-id"])
        result = Element(node.tag, kept)
        result.extend([self.copy(child) for child in node])
        return result


def describe(headers: str, library: str) -> Element:
    options = ["--headers-dir", headers, "--drop-private-types", "--exported-interfaces-only"]
    whole = fromstring(subprocess.check_output(["abidw", *options, library]))
    functions = {node.get("elf-symbol-id"): node for node in whole.iter("function-decl")}
    types = Types(whole)
    corpus = Element("abi-corpus", version="2.1", soname=whole.attrib["soname"])
    symbols = SubElement(corpus, "elf-function-symbols")
    declarations = []
    for symbol in sorted(whole.iter("elf-symbol"), key=lambda node: node.attrib["name"]):
        name, version = symbol.attrib["name"], symbol.get("version", "")
        if version.startswith("SHARDCOLL_PRIVATE"):
            continue
        if (function := functions.get(f"{name}@@{version}")) is None:
            sys.exit(f"{library} exports {name}, but not as a versioned function built with -g")
        symbol.attrib.pop("alias", None)
        symbols.append(symbol)
        declarations.append(types.copy(function))
    unit = SubElement(corpus, "abi-instr", {"address-size": "64", "path": "include"})
    unit.extend([types.used[name] for name in sorted(types.used)] + declarations)
    return corpus


def drop_appended_fields(corpus: Element, baseline: Element) -> None:
    """One that begins in what was padding stays: older programs leave anything there."""
    for old in baseline.iter("class-decl"):
        new = corpus.find(f".//class-decl[@name='{old.attrib['name']}']")
        first = old.find("data-member/var-decl")
        if new is None or first is None or first.get("name") != "size":
            continue
        bits = old.attrib["size-in-bits"]
        appended = [
            field for field in new if int(field.attrib["layout-offset-in-bits"]) >= int(bits)
        ]
        for field in appended:
            new.remove(field)
            new.set("size-in-bits", bits)


def to_text(corpus: Element) -> str:
    """libabigail knows its files by their single quotes."""
    indent(corpus, " ")
    return tostring(corpus, "unicode").replace('"', "'").replace(" />", "/>") + "\n"


def compare(corpus: Element, baseline: str) -> int:
    drop_appended_fields(corpus, parse(baseline).getroot())
    with tempfile.NamedTemporaryFile("w", suffix=".abi") as file:
        file.write(to_text(corpus))
        file.flush()
        options = ["--no-default-suppression", "--no-added-syms", "--harmless"]
        return int(subprocess.call(["abidiff", *options, baseline, file.name]) != 0)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["describe", headers, library]:
            sys.stdout.write(to_text(describe(headers, library)))
        case ["compare", headers, library, baseline]:
            sys.exit(compare(describe(headers, library), baseline))
        case _:
            sys.exit(__doc__)
