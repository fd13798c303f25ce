/* The learned cost model: a Gaussian process over records, which predicts the logarithm of a speedup. It starts from
 * the pass's own estimate, and learns how far to trust that, what each setting adds, and what near neighbours share. */
#pragma once

#include "compile/records/record.h"

typedef struct Predictor Predictor;

typedef struct {
    double mean, deviation;
} Prediction;

/* Makes a predictor with room for that many records. */
Predictor *predictor_new(Arena *arena, int capacity);
/* The record must outlive the predictor. */
void predictor_learn(Predictor *predictor, const Record *record);
/* Takes the record to be as predicted, which leaves the means alone and makes its neighbours less worth a trial. */
void predictor_assume(Predictor *predictor, const Record *record);

/* A prediction for one record, kept so that asking again costs only what the predictor has learned since. */
typedef struct {
    const Record *record;
    double *row; /* What would be the record's row of the predictor's factor. */
    int seen;    /* The entries of `row` so far. */
    double mean, variance;
} Forecast;

/* Only the record's site, settings and estimate are read. */
Forecast forecast_new(Arena *arena, const Predictor *predictor, const Record *record);
Prediction predict(const Predictor *predictor, Forecast *forecast);
