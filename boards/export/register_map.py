"""The register map, as a C header and as a table."""

from rtl.config import Target
from rtl.io.axi.registers import REGISTER_BITS, REGISTERS, Field, Register
from rtl.isa.header import Status

STATUS_MEANINGS = {
    Status.OK: "The program ran to its end",
    Status.BAD_INSTRUCTION: "A word of the program is no instruction",
    Status.SCRATCHPAD_RANGE: "A command reached outside the scratchpad",
    Status.MEMORY_RANGE: "A transfer reached outside the memory that the core was built for",
    Status.MEMORY_ERROR: "The bus gave SLVERR or DECERR, or an access lay beyond SIZE",
    Status.DEADLOCK: "The watchdog saw no progress",
}


def c_header(target: Target) -> str:
    lines = [
        f"/* The registers of rcnn_core for {target.name}: byte offsets on s_axi, 32 bits each. */",
        "#ifndef RCNN_REGISTERS_H",
        "#define RCNN_REGISTERS_H",
        "",
        f"#define RCNN_CORE_IDENTITY 0x{target.core.identity:08X}u",
    ]
    for register in REGISTERS.values():
        name = f"RCNN_{register.name.upper()}"
        lines += [
            "",
            f"#define {name}_OFFSET 0x{register.offset:02X}u /* {register.access.value} */",
        ]
        for field in register.fields:
            prefix = f"RCNN_{_name(register, field, '_')}"
            lines.append(f"#define {prefix}_MASK 0x{_mask(field):08X}u /* {field.meaning} */")
            if len(register.fields) > 1:
                lines.append(f"#define {prefix}_SHIFT {field.low}")
    lines += ["", "enum rcnn_status {"]
    lines += [f"    RCNN_{s.name} = {s.value}, /* {STATUS_MEANINGS[s]} */" for s in Status]
    return "\n".join([*lines, "};", "", "#endif", ""])


def markdown(target: Target) -> str:
    lines = [
        f"# Registers of `rcnn_core` for `{target.name}`",
        "",
        f"Each is {REGISTER_BITS} bits wide. Other bits and offsets read as 0. A reset clears all "
        f"that can be written. `IDENTITY` reads `0x{target.core.identity:08X}`.",
        "",
        "| Offset | Name | Bits | Access | Meaning |",
        "|---|---|---|---|---|",
    ]
    for register in REGISTERS.values():
        for field in register.fields:
            bits = f"{field.low + field.width - 1}:{field.low}" if field.width > 1 else field.low
            lines.append(
                f"| 0x{register.offset:02X} | `{_name(register, field, '.')}` | {bits} "
                f"| {register.access.value} | {field.meaning} |"
            )
    lines += ["", "| `STATUS.CODE` | Name | Meaning |", "|---|---|---|"]
    lines += [f"| {s.value} | `{s.name}` | {STATUS_MEANINGS[s]} |" for s in Status]
    return "\n".join([*lines, ""])


def _name(register: Register, field: Field, separator: str) -> str:
    return (register.name + ("" if field.name == "value" else separator + field.name)).upper()


def _mask(field: Field) -> int:
    return ((1 << field.width) - 1) << field.low
