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


def tidied(machine: Any, text: str) -> Any:
    """Loops come vectorized and unrolled, so a whole pipeline would only take longer."""
    module = llvm.parse_assembly(text)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_instruction_combine_pass()
    passes.add_simplify_cfg_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(2)))
    return module
