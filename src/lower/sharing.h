#pragma once

#include "lower/nest.h"

/* For a threaded kernel that has its schedules and its nest. */
Sharing choose_sharing(Builder *builder, const Target *target, const Kernel *kernel);
