/* Images and outlines in the disk cache. */
#pragma once

#include "image/image.h"

/* Opens the image that is stored under the key, in the context's arena. Returns false if no valid one is. */
bool image_find(Context *context, Digest key, Image *image);
void image_store(Context *context, Digest key, Image image);
