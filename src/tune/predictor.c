#include "tune/predictor.h"

#include <assert.h>
#include <math.h>

/* Deviations, in the logarithm of time. They are round figures for what trials of convolutions and products show. */
static const double NOISE = 0.025, EACH_SETTING = 0.07, NEIGHBOURHOOD = 0.08, OVERALL = 0.1, TRUST = 0.4;
/* Trials slower than this all count alike, since their differences say nothing about good settings. */
static const double WORST_SPEEDUP = 0.4;

struct Predictor {
    Arena *arena;
    int count, capacity;
    const Record **records;
    double **factor;   /* The rows of the lower Cholesky factor of the covariances. */
    double *surprises; /* The records' differences from the prior, divided by that factor. */
};

Predictor *predictor_new(Arena *arena, int capacity) {
    Predictor *predictor = NEW(arena, Predictor);
    *predictor = (Predictor){.arena = arena,
                             .capacity = capacity,
                             .records = NEW_ARRAY(arena, const Record *, capacity),
                             .factor = NEW_ARRAY(arena, double *, capacity),
                             .surprises = NEW_ARRAY(arena, double, capacity)};
    return predictor;
}

static double clipped_log(double speedup) {
    return log(fmax(speedup, WORST_SPEEDUP));
}

static double prior_of(const Record *record) {
    return 0.7 * clipped_log(record->estimate) - 0.01 * record->settings.count;
}

static double covariance(const Record *first, const Record *second) {
    int shared = settings_shared(first->settings, second->settings), same_knobs = 0;
    FOR_EACH (setting, first->settings)
        same_knobs += settings_find(second->settings, setting->name) != NULL;
    int differing = first->settings.count + second->settings.count - same_knobs - shared;
    double of_settings = OVERALL * OVERALL + EACH_SETTING * EACH_SETTING * (0.7 * shared + 0.3 * same_knobs) +
                         NEIGHBOURHOOD * NEIGHBOURHOOD * exp(-differing / 2.0) +
                         TRUST * TRUST * clipped_log(first->estimate) * clipped_log(second->estimate);
    bool is_same = same_site(&first->site, &second->site);
    return of_settings * (is_same ? 1 : 0.8 * exp(-site_distance(&first->site, &second->site) / 8));
}

Forecast forecast_new(Arena *arena, const Predictor *predictor, const Record *record) {
    return (Forecast){.record = record,
                      .row = NEW_ARRAY(arena, double, predictor->capacity),
                      .mean = prior_of(record),
                      .variance = covariance(record, record)};
}

Prediction predict(const Predictor *predictor, Forecast *forecast) {
    double *row = forecast->row;
    for (int n = forecast->seen; n < predictor->count; n++) {
        const double *earlier = predictor->factor[n];
        double rest = covariance(forecast->record, predictor->records[n]);
        for (int m = 0; m < n; m++)
            rest -= earlier[m] * row[m];
        row[n] = rest / earlier[n];
        forecast->mean += row[n] * predictor->surprises[n];
        forecast->variance -= row[n] * row[n];
    }
    forecast->seen = predictor->count;
    return (Prediction){forecast->mean, sqrt(fmax(forecast->variance, 0))};
}

static void add_row(Predictor *predictor, const Record *record, bool is_measured) {
    assert(predictor->count < predictor->capacity);
    Forecast forecast = forecast_new(predictor->arena, predictor, record);
    Prediction prediction = predict(predictor, &forecast);
    int last = predictor->count++;
    double *row = predictor->factor[last] = forecast.row;
    row[last] = hypot(prediction.deviation, NOISE);
    predictor->records[last] = record;
    predictor->surprises[last] = is_measured ? (clipped_log(record->speedup) - prediction.mean) / row[last] : 0;
}

void predictor_learn(Predictor *predictor, const Record *record) {
    add_row(predictor, record, true);
}

void predictor_assume(Predictor *predictor, const Record *record) {
    add_row(predictor, record, false);
}
