"""The part of running LLVM that is the same for every target."""

import threading
from functools import cache
from typing import Any

import llvmlite.binding as llvm

lock = threading.RLock()  # LLVM's context is shared


@cache
def target(triple: str, processor: str, features: str) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    found = llvm.Target.from_triple(triple)
    return found.create_target_machine(processor, features, opt=2, reloc="pic", codemodel="small")


def tidied(machine: Any, text: str, library: str = "") -> Any:
    """Loops come vectorized and unrolled, so a whole pipeline would only take longer.

    `library` is a module whose functions are `alwaysinline`. Nothing remains of it but the tables in use.
    """
    module = _parsed(machine, text)
    passes = llvm.create_new_module_pass_manager()
    if library:
        own = {function.name for function in module.functions if not function.is_declaration}
        module.link_in(_parsed(machine, library))
        _hide_all_but(module, own)
        passes.add_always_inliner_pass()
        passes.add_global_dead_code_eliminate_pass()
    passes.add_sroa_pass()
    passes.add_instruction_combine_pass()
    passes.add_simplify_cfg_pass()
    _run(passes, machine, module)
    return module


def extracted(machine: Any, bitcode: bytes, names: set[str]) -> str:
    """The text of those functions of a library, and of what they use."""
    module = llvm.parse_bitcode(bitcode)
    _hide_all_but(module, names)
    passes = llvm.create_new_module_pass_manager()
    passes.add_global_dead_code_eliminate_pass()
    _run(passes, machine, module)
    return str(module)


def _parsed(machine: Any, text: str) -> Any:
    module = llvm.parse_assembly(text)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    return module


def _hide_all_but(module: Any, names: set[str]) -> None:
    for function in module.functions:
        if not function.is_declaration and function.name not in names:
            function.linkage = "internal"


def _run(passes: Any, machine: Any, module: Any) -> None:
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(2)))
