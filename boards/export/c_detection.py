"""The part of a detector's C header that goes from a picture to its boxes."""

DETECTION = """
#define RCNN_MOST_BOXES (rcnn_outputs[0].shape.columns)

/* Rows from the top, with the channels of each pixel together, in RGB order. */
struct rcnn_picture { const uint8_t *pixels; int32_t width, height; };
/* In the picture's own pixels. `label` is an index into layout.json's classes. */
struct rcnn_box { float x1, y1, x2, y2, score; int32_t label; };

/* The rows and columns that a picture takes in the frame. */
static inline struct rcnn_shape rcnn_fitted(struct rcnn_picture picture)
{
    struct rcnn_shape fit = rcnn_inputs[0].shape;
    int64_t width = picture.width, height = picture.height;
    if ({{ stretch | int }} || (width == {{ width }} && height == {{ height }}))
        fit.rows = {{ rows }}, fit.columns = {{ columns }};
    else if (fit.rows * width > fit.columns * height)
        fit.rows = (int32_t)((fit.columns * height + width / 2) / width);
    else
        fit.columns = (int32_t)((fit.rows * width + height / 2) / height);
    fit.rows += !fit.rows, fit.columns += !fit.columns;
    return fit;
}

/* The mean of the picture's pixels under one of the frame's. */
static inline uint8_t rcnn_mean(struct rcnn_picture picture, struct rcnn_shape fit, int32_t channel,
                                int64_t row, int64_t column)
{
    int64_t top = row * picture.height / fit.rows, bottom = (row + 1) * picture.height / fit.rows;
    int64_t left = column * picture.width / fit.columns;
    int64_t right = (column + 1) * picture.width / fit.columns;
    uint32_t sum = 0, count = 0;
    for (int64_t y = top; y == top || y < bottom; y++)
        for (int64_t x = left; x == left || x < right; x++, count++)
            sum += picture.pixels[(y * picture.width + x) * fit.channels + channel];
    return (uint8_t)((sum + count / 2) / count);
}

static inline void rcnn_write_picture(uint8_t *image, struct rcnn_picture picture)
{
    static const uint8_t background[] = { {{ background | join(", ") }} };
    const struct rcnn_input *in = &rcnn_inputs[0];
    const struct rcnn_shape fit = rcnn_fitted(picture);
    const int same = fit.rows == picture.height && fit.columns == picture.width;
    for (int32_t row = 0; row < in->shape.rows; row++) {
        uint8_t *byte = image + in->offset + row * in->strides.row;
        for (int32_t column = 0; column < in->shape.columns; column++)
            for (int32_t c = 0; c < fit.channels; c++)
                *byte++ = row >= fit.rows || column >= fit.columns ? background[c]
                          : same ? picture.pixels[(row * fit.columns + column) * fit.channels + c]
                                 : rcnn_mean(picture, fit, c, row, column);
    }
    /* Its width and height, as 16-bit sixteenths of a pixel. */
    const uint8_t size[8] = { (uint8_t)(fit.columns << 4), (uint8_t)(fit.columns >> 4),
                              (uint8_t)(fit.rows << 4), (uint8_t)(fit.rows >> 4) };
    rcnn_write_input(image, 1, size);
}

static inline int32_t rcnn_number(const uint8_t *image, int32_t row, int32_t box, int32_t number)
{
    const struct rcnn_output *out = &rcnn_outputs[0];
    const uint8_t *low = image + rcnn_offset(out->place, out->slots[2 * number], row, box);
    return low[0] | low[1] << 8;
}

/* Writes up to `room` boxes that score above `threshold`, best first, and returns how many. */
static inline int rcnn_read_boxes(const uint8_t *image, struct rcnn_picture picture,
                                  float threshold, struct rcnn_box *boxes, int room)
{
    const struct rcnn_shape fit = rcnn_fitted(picture);
    const float across = (float)picture.width / (float)(16 * fit.columns);
    const float down = (float)picture.height / (float)(16 * fit.rows);
    int count = 0;
    for (int32_t n = 0; n < RCNN_MOST_BOXES && count < room; n++) {
        const struct rcnn_box box = {
            (int16_t)rcnn_number(image, 0, n, 0) * across,
            (int16_t)rcnn_number(image, 0, n, 1) * down,
            (int16_t)rcnn_number(image, 0, n, 2) * across,
            (int16_t)rcnn_number(image, 0, n, 3) * down,
            (float)rcnn_number(image, 1, n, 0) / 65536, rcnn_number(image, 1, n, 1) - 1
        };
        if (rcnn_number(image, 1, n, 2) & 1 && box.score > threshold) boxes[count++] = box;
    }
    return count;
}

/* `image` is where the processor sees image.bin, and `base` where the core does. `flush` and
   `invalidate` keep the cache in step with those bytes, and may be null if there is none. */
struct rcnn_device {
    volatile uint32_t *registers;
    uint8_t *image;
    uint64_t base;
    void (*flush)(void *start, size_t bytes);
    void (*invalidate)(void *start, size_t bytes);
};

/* As rcnn_read_boxes, from start to finish. Returns -1 if the picture is empty or the run fails. */
static inline int rcnn_detect(const struct rcnn_device *device, struct rcnn_picture picture,
                              float threshold, struct rcnn_box *boxes, int room)
{
    if (picture.width < 1 || picture.height < 1) return -1;
    rcnn_write_picture(device->image, picture);
    if (device->flush) device->flush(device->image, RCNN_IMAGE_BYTES);
    if (rcnn_run(device->registers, device->base) != RCNN_OK) return -1;
    if (device->invalidate) device->invalidate(device->image, RCNN_IMAGE_BYTES);
    return rcnn_read_boxes(device->image, picture, threshold, boxes, room);
}
"""
