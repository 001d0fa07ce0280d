/* Common uses of a device's reduction. */
#include "memory/device.h"

#include "base/dtype.h"

static void sum(const shc_device *device, void *to, shc_dtype to_dtype,
                const shc_kernel_input *inputs, int input_count, size_t elements, double scale)
{
    device->ops->reduce(device, &(shc_reduction){.output = to,
                                                 .output_dtype = to_dtype,
                                                 .op = SHC_SUM,
                                                 .inputs = inputs,
                                                 .input_count = input_count,
                                                 .divisor = 1,
                                                 .scale = scale,
                                                 .elements = elements});
}

void shc_device_convert(const shc_device *device, void *to, shc_dtype to_dtype,
                        shc_kernel_input from, size_t elements, double scale)
{
    if (to_dtype != from.dtype || scale != 1) {
        sum(device, to, to_dtype, &from, 1, elements, scale);
    } else if (to != from.data && elements > 0) {
        shc_device_copy(device, to, from.data, elements * shc_dtype_bytes(to_dtype));
    }
}

void shc_device_add(const shc_device *device, void *to, shc_dtype to_dtype, shc_kernel_input from,
                    size_t elements, bool is_first)
{
    if (is_first) {
        shc_device_convert(device, to, to_dtype, from, elements, 1);
    } else {
        sum(device, to, to_dtype, (shc_kernel_input[]){{to, to_dtype}, from}, 2, elements, 1);
    }
}
