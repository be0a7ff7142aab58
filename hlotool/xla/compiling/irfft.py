"""Takes off, and puts back, the ops that JAX adds before an inverse real FFT over several axes on a GPU.

cuFFT assumes a symmetric spectrum there, so JAX first makes it one. Those ops hide the transform from every
rewrite. They are recognised by comparing with what this JAX itself lowers for the same shape.
"""

from functools import lru_cache

import jax
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from hlotool.ir import query

_DTYPES = {"complex<f32>": "complex64", "complex<f64>": "complex128"}


def without_symmetrizing(module: ir.Module) -> ir.Module:
    """A copy that is right only under NumPy's convention, or the module itself if it has no such ops."""
    matches = [index for index, op in enumerate(module.body.operations) if _is_jax_irfft(op, module.context)]
    if not matches:
        return module
    copy = query.copy_of(module)
    for index in matches:
        block = copy.body.operations[index].regions[0].blocks[0]
        *added, fft, _ = block.operations
        fft.operands[0] = block.arguments[0]
        for operation in reversed(added):
            operation.operation.erase()
    return copy


def symmetrize(module: ir.Module) -> None:
    """Makes every such transform JAX's again."""
    for fft in [op.operation for op in query.nested(module.operation) if _is_irfft_of_several_axes(op.operation)]:
        reference = ir.Module.parse(_lowered_by_jax(fft), module.context)
        block = next(filter(_final_irfft, reference.body.operations)).regions[0].blocks[0]
        values = {block.arguments[0]: fft.operands[0]}
        *added, own_fft, _ = block.operations
        with ir.InsertionPoint(fft):
            for operation in added:
                clone = operation.operation.clone()
                for port, operand in enumerate(operation.operands):
                    clone.operands[port] = values[operand]
                values.update(zip(operation.results, clone.results, strict=True))
        fft.operands[0] = values[own_fft.operands[0]]


def _is_irfft_of_several_axes(operation: ir.Operation) -> bool:
    return (
        operation.name == "stablehlo.fft"
        and stablehlo.FftTypeAttr(operation.attributes["fft_type"]).value == "IRFFT"
        and len(operation.attributes["fft_length"]) > 1
        and operation.operands[0].type.has_static_shape
    )


def _final_irfft(function: ir.OpView) -> ir.Operation | None:
    blocks = function.regions[0].blocks if function.operation.name == "func.func" else []
    if len(blocks) != 1 or len(blocks[0].arguments) != 1 or len(blocks[0].operations) < 3:
        return None
    last = blocks[0].operations[len(blocks[0].operations) - 2].operation
    return last if _is_irfft_of_several_axes(last) else None


def _is_jax_irfft(function: ir.OpView, context: ir.Context) -> bool:
    if (fft := _final_irfft(function)) is None:
        return False
    reference = ir.Module.parse(_lowered_by_jax(fft), context)
    return any(_final_irfft(own) and _structure(own) == _structure(function) for own in reference.body.operations)


def _structure(function: ir.OpView) -> list[str]:
    """The lines of its body, whose values are numbered in sequence."""
    return function.operation.get_asm(use_local_scope=True).splitlines()[1:]


def _lowered_by_jax(fft: ir.Operation) -> str:
    spectrum = fft.operands[0].type
    return _lower(tuple(spectrum.shape), _DTYPES[str(spectrum.element_type)], tuple(fft.attributes["fft_length"]))


@lru_cache(maxsize=64)
def _lower(shape: tuple[int, ...], dtype: str, lengths: tuple[int, ...]) -> str:
    irfft = jax.jit(lambda x: jax.lax.fft(x, jax.lax.FftType.IRFFT, lengths))
    with jax.enable_x64(), jax.set_mesh(None):
        return irfft.trace(jax.ShapeDtypeStruct(shape, dtype)).lower(lowering_platforms=("cuda",)).as_text()
