/* The products that are convolutions: a sum of products in which one factor, the image, depends on an axis and a
 * reduced index only through their sum or difference, and the other, the filter, does not depend on that axis. The
 * gradients of a convolution have this form too. */
#pragma once

#include "program/product.h"

enum { MOST_SLIDES = 2 };

typedef struct {
    const Expr *axis, *tap; /* The image is read at axis + tap. Both extents are positive sizes. */
} Slide;

typedef struct {
    const Expr *image, *filter; /* A guard of the product is part of the image. */
} ConvolutionTerm;

typedef struct {
    int slide_count;
    Slide slides[MOST_SLIDES];
    LIST(ConvolutionTerm) terms; /* One for each reduction. All have the same indices. */
    /* Outside the slides: the image's innermost index, and an axis of the filter that the image lacks. */
    const Expr *image_channel, *filter_channel;
} Convolution;

/* Whether the stage convolves in one or two dimensions, without stride or dilation, and with several filters. */
bool find_convolution(Builder *builder, const Stage *stage, Convolution *convolution);
/* The indices that are in no slide. */
Exprs without_slides(Arena *arena, const Convolution *convolution, Exprs indices);
