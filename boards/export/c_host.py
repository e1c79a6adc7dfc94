"""``layout.json`` as a C header, with what a bare-metal host needs to run the image."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from boards.export.c_detection import DETECTION
from boards.export.templating import render

HEADER = """\
/* One model's image.bin on rcnn_core. Tensors are bytes of [channel][row][column]. */
#ifndef RCNN_MODEL_H
#define RCNN_MODEL_H

#include <stddef.h>
#include <stdint.h>

#include "rcnn_registers.h"

#define RCNN_IMAGE_IDENTITY {{ "0x%08X" % identity }}u
#define RCNN_IMAGE_BYTES {{ size }}u
#define RCNN_IMAGE_ALIGNMENT {{ alignment }}u
#define RCNN_IMAGE_ENTRY {{ entry }}u
#define RCNN_LANES {{ lanes }}
#define RCNN_INPUTS {{ inputs | length }}
#define RCNN_OUTPUTS {{ outputs | length }}
#define RCNN_NOT_STARTED (-1)

struct rcnn_shape { int32_t channels, rows, columns; };
struct rcnn_place { int32_t offset, rows, blocks, columns; };
struct rcnn_strides { int32_t row, block, column; };
/* In a network, byte q of channel c stands for (q - zeros[c]) * scales[c]. A detector has none. */
struct rcnn_meaning { const float *scales; const int32_t *zeros; };

struct rcnn_input {
    struct rcnn_shape shape;
    int32_t offset;
    struct rcnn_strides strides; /* In bytes. A picture is plain rows of interleaved channels. */
    struct rcnn_meaning meaning;
};

struct rcnn_output {
    struct rcnn_shape shape;
    struct rcnn_place place;
    const int32_t *slots;
    struct rcnn_meaning meaning;
};

{% macro braces(values) %}
{ {{ values | join(", ") | wordwrap(96, wrapstring="\\n    ") }} }
{%- endmacro %}
{% macro meaning(tensor) %}
{ {{ "rcnn_scales_{0}, rcnn_zeros_{0}".format(tensor.index) if tensor.scales else "0, 0" }} }
{%- endmacro %}
{% for tensor in inputs + outputs if tensor.scales %}
static const float rcnn_scales_{{ tensor.index }}[] = {{ braces(tensor.scales) }};
static const int32_t rcnn_zeros_{{ tensor.index }}[] = {{ braces(tensor.zeros) }};
{% endfor %}
{% for output in outputs %}
static const int32_t rcnn_slots_{{ loop.index0 }}[] = {{ braces(output.slots) }};
{% endfor %}

/* In the order of layout.json, which has their names. */
static const struct rcnn_input rcnn_inputs[RCNN_INPUTS] = {
{% for input in inputs %}
    { {{ braces(input.shape) }}, {{ input.offset }}, {{ braces(input.strides.values()) }},
      {{ meaning(input) }} },
{% endfor %}
};
static const struct rcnn_output rcnn_outputs[RCNN_OUTPUTS] = {
{% for output in outputs %}
    { {{ braces(output.shape) }}, {{ braces(output.place.values()) }},
      rcnn_slots_{{ loop.index0 }}, {{ meaning(output) }} },
{% endfor %}
};

static inline size_t rcnn_offset(struct rcnn_place place, int32_t slot, int32_t row, int32_t column)
{
    int32_t word = (row * place.blocks + slot / RCNN_LANES) * place.columns + column;
    return (size_t)(place.offset + word * RCNN_LANES + slot % RCNN_LANES);
}

static inline void rcnn_write_input(uint8_t *image, int index, const uint8_t *tensor)
{
    const struct rcnn_input *in = &rcnn_inputs[index];
    for (int32_t channel = 0; channel < in->shape.channels; channel++) {
        uint8_t *first = image + in->offset + channel / RCNN_LANES * in->strides.block;
        for (int32_t row = 0; row < in->shape.rows; row++)
            for (int32_t column = 0; column < in->shape.columns; column++)
                first[row * in->strides.row + column * in->strides.column + channel % RCNN_LANES] =
                    *tensor++;
    }
}

static inline void rcnn_read_output(const uint8_t *image, int index, uint8_t *tensor)
{
    const struct rcnn_output *out = &rcnn_outputs[index];
    for (int32_t channel = 0; channel < out->shape.channels; channel++)
        for (int32_t row = 0; row < out->shape.rows; row++)
            for (int32_t column = 0; column < out->shape.columns; column++)
                *tensor++ = image[rcnn_offset(out->place, out->slots[channel], row, column)];
}

/* Runs the image at bus address `base` and returns an rcnn_status; or RCNN_NOT_STARTED, for a
   misaligned image, another core or a busy one. Flush the cache before, and invalidate it after. */
static inline int rcnn_run(volatile uint32_t *registers, uint64_t base)
{
    volatile uint32_t *status = &registers[RCNN_STATUS_OFFSET / 4];
    if (base % RCNN_IMAGE_ALIGNMENT || *status & RCNN_STATUS_BUSY_MASK
        || registers[RCNN_IDENTITY_OFFSET / 4] != RCNN_IMAGE_IDENTITY)
        return RCNN_NOT_STARTED;
    registers[RCNN_BASE_LOW_OFFSET / 4] = (uint32_t)base;
    registers[RCNN_BASE_HIGH_OFFSET / 4] = (uint32_t)(base >> 32);
    registers[RCNN_SIZE_OFFSET / 4] = RCNN_IMAGE_BYTES;
    registers[RCNN_ENTRY_OFFSET / 4] = RCNN_IMAGE_ENTRY;
    registers[RCNN_CONTROL_OFFSET / 4] = RCNN_CONTROL_START_MASK;
    while (*status & RCNN_STATUS_BUSY_MASK) {}
    return (int)((*status & RCNN_STATUS_CODE_MASK) >> RCNN_STATUS_CODE_SHIFT);
}
{{ detection }}
#endif
"""


def model_header(layout: Mapping[str, Any]) -> str:
    """It holds numbers only, so that no name from a model becomes code."""
    count = len(layout["inputs"])
    tensors = [_with_meaning(x, n) for n, x in enumerate(layout["inputs"] + layout["outputs"])]
    detection = render(DETECTION, **layout["picture"]) if "picture" in layout else ""
    parts = {"inputs": tensors[:count], "outputs": tensors[count:], "detection": detection}
    return render(HEADER, **{**layout, **parts})


def _with_meaning(tensor: Mapping[str, Any], index: int) -> dict[str, Any]:
    """With a scale and a zero for every channel, if it has any."""
    if "scale" not in tensor:
        return {**tensor, "scales": []}
    scales, zeros = (
        np.broadcast_to(tensor[k], tensor["shape"])[:, 0, 0] for k in ("scale", "zero")
    )
    numbers = {"scales": [f"{scale:.9e}f" for scale in scales], "zeros": zeros.tolist()}
    return {**tensor, "index": index, **numbers}
