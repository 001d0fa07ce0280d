"""Describes a library's public interface for abidiff, or compares it with such a description.

    interface.py describe HEADER LIBRARY COMPILER [FLAG...]
    interface.py compare BASELINE HEADER LIBRARY COMPILER [FLAG...]

The symbols are the library's, and their types are those that a program gets from the header. The
library's own debugging information would not do: it lacks a function that GCC has merged with an
identical one, and Clang's does not always tell which structs are private.

abidiff alone can excuse fields at a struct's end, but then overlooks other changes to that struct.
"""

import re
import subprocess
import sys
import tempfile
from xml.etree.ElementTree import Element, SubElement, fromstring, indent, parse, tostring

NOISE = ("visibility", "binding", "mangled-name", "filepath", "line", "column")
PREFIXES = {"class-decl": "struct ", "enum-decl": "enum ", "union-decl": "union "}
PROTOTYPE = re.compile(r'(visibility\("default"\)\)\)[^;(]*\bshc_\w+\([^;]*);')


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
        if node.tag == "parameter":  # its name and its own const are nothing to a caller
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


def output_of(*command: str, given: str | None = None) -> str:
    return subprocess.check_output(command, input=given, text=True)


def declared_by(header: str, compiler: list[str]) -> Element:
    """What abidw says of a library in which each of the header's functions has an empty body."""
    source = PROTOTYPE.sub(r"\1 {}", output_of(*compiler, "-E", "-P", header))
    with tempfile.TemporaryDirectory() as folder:
        options = ["-g", "-O0", "-w", "-shared", "-fPIC", "-o", f"{folder}/empty.so"]
        output_of(*compiler, *options, "-x", "c", "-", given=source)
        return fromstring(output_of("abidw", f"{folder}/empty.so"))


def public_symbols(library: str) -> list[str]:
    """Each as NAME@@VERSION."""
    lines = output_of("nm", "-DP", "--defined-only", "--with-symbol-versions", library).splitlines()
    symbols = [symbol for symbol, kind, *_ in map(str.split, lines) if kind != "A"]
    public = [symbol for symbol in symbols if "@SHARDCOLL_PRIVATE" not in symbol]
    return sorted(public, key=lambda symbol: symbol.partition("@"))


def describe(header: str, library: str, compiler: list[str]) -> Element:
    declared = declared_by(header, compiler)
    functions = {node.attrib["name"]: node for node in declared.iter("function-decl")}
    elf_symbols = {node.attrib["name"]: node for node in declared.iter("elf-symbol")}
    types = Types(declared)
    (soname,) = re.findall(r"SONAME +(\S+)", output_of("objdump", "-p", library))
    corpus = Element("abi-corpus", version="2.1", soname=soname)
    symbols = SubElement(corpus, "elf-function-symbols")
    declarations = []
    for symbol in public_symbols(library):
        name, _, version = symbol.partition("@@")
        if not version or name not in functions:
            sys.exit(f"{library} exports {symbol}, which is not a versioned function of {header}")
        attributes = {"name": name, "version": version, "is-default-version": "yes"}
        SubElement(symbols, "elf-symbol", attributes | elf_symbols[name].attrib)
        functions[name].set("elf-symbol-id", symbol)
        declarations.append(types.copy(functions[name]))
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
        case ["describe", header, library, *compiler] if compiler:
            sys.stdout.write(to_text(describe(header, library, compiler)))
        case ["compare", baseline, header, library, *compiler] if compiler:
            sys.exit(compare(describe(header, library, compiler), baseline))
        case _:
            sys.exit(__doc__)
