#include "device/operators.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Returns a preparation that has only its key, or NULL. */
static Preparation *describe(const EinloomOperator *offer, const EinloomOperation *operation) {
    size_t length = (size_t)operation->attribute_count;
    for (int n = 0; n < operation->operand_count; n++)
        length += 2 * (size_t)operation->operands[n].rank;
    Preparation *fresh = calloc(1, sizeof *fresh + sizeof(int64_t) * length);
    if (!fresh)
        return NULL;
    fresh->offer = offer;
    for (int n = 0; n < operation->attribute_count; n++)
        fresh->key[fresh->key_length++] = operation->attributes[n];
    for (int n = 0; n < operation->operand_count; n++) {
        const EinloomTensor *operand = &operation->operands[n];
        fresh->is_private |= operand->read_only;
        for (int axis = 0; axis < operand->rank; axis++) {
            fresh->key[fresh->key_length++] = operand->shape[axis];
            fresh->key[fresh->key_length++] = operand->strides[axis];
        }
    }
    return fresh;
}

static Preparation *take_equal(Device *device, const Preparation *wanted) {
    device_lock(device);
    Preparation *known = device->preparations;
    while (known && (known->is_private || known->offer != wanted->offer ||
                     memcmp(known->key, wanted->key, sizeof(int64_t) * wanted->key_length) != 0))
        known = known->next;
    if (known)
        known->users++;
    device_unlock(device);
    return known;
}

Preparation *operator_take(Device *device, int number, const EinloomOperation *operation, EinloomDeviceError *error) {
    Preparation *fresh = describe(&device->table->operators[number], operation);
    if (!fresh) {
        device_failure(error, "out of memory");
        return NULL;
    }
    Preparation *known = fresh->is_private ? NULL : take_equal(device, fresh);
    if (known || !(fresh->prepared = fresh->offer->prepare(device->table, operation, blank_error(error)))) {
        free(fresh);
        return known;
    }
    device->tallies[TALLY_OPERATORS_PREPARED]++;
    fresh->users = 1;
    device_lock(device);
    fresh->next = device->preparations;
    device->preparations = fresh;
    device_unlock(device);
    return fresh;
}

void operator_give(Device *device, Preparation *preparation) {
    device_lock(device);
    preparation->users--;
    device_unlock(device);
}

void operators_sweep(Device *device) {
    device_lock(device);
    for (Preparation **link = &device->preparations; *link;) {
        Preparation *preparation = *link;
        if (preparation->users) {
            link = &preparation->next;
            continue;
        }
        *link = preparation->next;
        preparation->offer->discard(device->table, preparation->prepared);
        free(preparation);
    }
    device_unlock(device);
}

bool operator_accepts(Device *device, int number, const EinloomOperation *operation, EinloomDeviceError *error) {
    Preparation *preparation = operator_take(device, number, operation, error);
    if (preparation)
        operator_give(device, preparation);
    else if (error_message(error) != error->message)
        device_failure(error, "it gave no reason");
    return preparation;
}

bool states_times(const Device *device) {
    return device->table->version >= 2 && device->table->operator_seconds; /* An older table ends before that field. */
}

double operator_seconds(Device *device, int number, const EinloomOperation *operation) {
    double seconds = device->table->operator_seconds(device->table, number, operation);
    return seconds > 0 ? fmin(seconds, 1e9) : 0;
}
