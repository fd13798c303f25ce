/* What tuning shows of its progress. docs/tuning.md describes the JSON. */
#pragma once

#include "tune/protocol.h"

/* Both take a message of progress. The table's first line sums it up. */
const char *tuning_as_table(Context *context, const Message *progress);
const char *tuning_as_json(Context *context, const Message *progress);
