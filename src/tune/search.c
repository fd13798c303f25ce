#include "tune/search.h"

#include "cost/knobs.h"
#include "tune/predictor.h"

#include <math.h>
#include <stdlib.h>

#define X(NAME, name) name,
const char *const strategy_names[STRATEGY_COUNT] = {STRATEGIES(X)};
#undef X

enum {
    BRED_FOR_EACH = 8, /* Candidates that the model sees for each one that is measured. */
    PARENTS = 5,
    SHAPES_RECALLED = 3, /* The nearest shapes whose best settings a new search starts with. */
    MOST_LEARNED = 200,  /* The model's time grows with the cube of this. */
    TRIES_FOR_EACH = 4,  /* If fewer than one in this many draws is new, the search ends. */
};

static bool is_same_outcome(const Record *first, const Record *second) {
    return first->digest == second->digest || settings_equal(first->settings, second->settings);
}

static bool is_own(const Proposer *proposer, const Record *trial) {
    return same_site(&trial->site, proposer->site);
}

static bool is_new(const Proposer *proposer, const Candidates *candidates, const Candidate *candidate) {
    if (!candidate || !candidate->made ||
        (proposer->incumbent && is_same_outcome(&proposer->incumbent->record, &candidate->record)))
        return false;
    FOR_EACH (trial, proposer->trials)
        if (is_own(proposer, trial) && is_same_outcome(trial, &candidate->record))
            return false;
    FOR_EACH (other, *candidates)
        if (is_same_outcome(&(*other)->record, &candidate->record))
            return false;
    return true;
}

static void add_if_new(Proposer *proposer, Candidates *batch, Candidate *candidate) {
    if (is_new(proposer, batch, candidate) && proposer->complete(proposer, candidate))
        PUSH(proposer->arena, batch, candidate);
}

/* Settings that crashed are among the trials, so this never expands them again. */
static Candidate *expand_untried(Proposer *proposer, Settings settings) {
    FOR_EACH (trial, proposer->trials)
        if (is_own(proposer, trial) && settings_equal(trial->settings, settings))
            return NULL;
    return proposer->expand(proposer, settings, NULL);
}

static int roll(Proposer *proposer, int sides) {
    return (int)(nrand48(proposer->rng) % sides);
}

static void draw_at_random(Proposer *proposer, Candidates *batch, int count) {
    for (int tries = TRIES_FOR_EACH * TRIES_FOR_EACH * count; tries > 0 && batch->count < count; tries--)
        add_if_new(proposer, batch, proposer->expand(proposer, (Settings){0}, proposer->rng));
}

/* One knob at a time. */

Neighbours neighbours_of(Arena *arena, const Knobs *knobs) {
    Neighbours neighbours = {0};
    Settings turned = knobs_turned(arena, knobs);
    int longest = 0;
    FOR_EACH (knob, knobs->asked)
        longest = knob->values.count > longest ? knob->values.count : longest;
    for (int rank = 0; rank < longest; rank++)
        FOR_EACH (knob, knobs->asked)
            if (rank < knob->values.count && knob->values.items[rank] != knob->chosen)
                PUSH(arena, &neighbours, settings_with(arena, turned, (Setting){knob->name, knob->values.items[rank]}));
    return neighbours;
}

static void turn_each_knob(Proposer *proposer, Candidates *batch, int count) {
    Neighbours neighbours = neighbours_of(proposer->arena, proposer->incumbent->knobs);
    for (int n = 0; n < neighbours.count && batch->count < count; n++)
        add_if_new(proposer, batch, expand_untried(proposer, neighbours.items[n]));
}

/* Exhaustive search. The knobs count like the wheels of an odometer, except that the later ones depend on the earlier.
 */

static bool advance(Arena *arena, const Knobs *knobs, Settings *settings) {
    for (int last = knobs->asked.count - 1; last >= 0; last--) {
        const Knob *wheel = &knobs->asked.items[last];
        for (int rank = 0; rank + 1 < wheel->values.count; rank++) {
            if (wheel->values.items[rank] != wheel->chosen)
                continue;
            *settings = (Settings){0};
            for (const Knob *knob = knobs->asked.items; knob < wheel; knob++)
                PUSH(arena, settings, (Setting){knob->name, knob->chosen});
            PUSH(arena, settings, (Setting){wheel->name, wheel->values.items[rank + 1]});
            return true;
        }
    }
    return false;
}

static void enumerate(Proposer *proposer, Candidates *batch, int count) {
    for (bool has_more = true; has_more && batch->count < count;) {
        Candidate *candidate = proposer->expand(proposer, *proposer->cursor, NULL);
        add_if_new(proposer, batch, candidate);
        has_more = advance(proposer->arena, candidate->knobs, proposer->cursor);
    }
}

/* Evolution. */

typedef struct {
    const Record *record;
    double distance;
} Ranked;

static int nearest_and_fastest_first(const void *left, const void *right) {
    const Ranked *a = left, *b = right;
    if (a->distance != b->distance)
        return a->distance < b->distance ? -1 : 1;
    if (a->record->speedup != b->record->speedup)
        return a->record->speedup > b->record->speedup ? -1 : 1;
    return a->record < b->record ? -1 : 1;
}

typedef LIST(Ranked) Ranking;

/* The site's own trials come first. */
static Ranking rank_trials(const Proposer *proposer) {
    Ranking ranking = {0};
    FOR_EACH (trial, proposer->trials) {
        double distance = is_own(proposer, trial) ? -1 : site_distance(&trial->site, proposer->site);
        if (isfinite(distance))
            PUSH(proposer->arena, &ranking, (Ranked){trial, distance});
    }
    if (ranking.count)
        qsort(ranking.items, (size_t)ranking.count, sizeof(Ranked), nearest_and_fastest_first);
    return ranking;
}

static void recall_nearest_shapes(Proposer *proposer, Ranking ranking, Candidates *batch, int count) {
    int recalled = 0;
    for (int n = 0; n < ranking.count && recalled < SHAPES_RECALLED && 2 * batch->count < count; n++) {
        const Ranked *ranked = &ranking.items[n];
        if (ranked->distance < 0 || (n && ranked[-1].distance == ranked->distance) || !ranked->record->speedup)
            continue;
        recalled++;
        add_if_new(proposer, batch, expand_untried(proposer, ranked->record->settings));
    }
}

static Candidates choose_parents(Proposer *proposer, Ranking ranking) {
    Candidates parents = {0};
    PUSH(proposer->arena, &parents, (Candidate *)proposer->incumbent);
    for (int n = 0; n < ranking.count && ranking.items[n].distance < 0 && parents.count < PARENTS; n++) {
        const Record *trial = ranking.items[n].record;
        Candidate *parent = trial->speedup ? proposer->expand(proposer, trial->settings, NULL) : NULL;
        if (parent && !is_same_outcome(trial, &proposer->incumbent->record))
            PUSH(proposer->arena, &parents, parent);
    }
    return parents;
}

/* The lesser of two rolls, which favours what is listed early. */
static int roll_low(Proposer *proposer, int sides) {
    int first = roll(proposer, sides), second = roll(proposer, sides);
    return first < second ? first : second;
}

static Candidate *breed(Proposer *proposer, Candidates parents) {
    const Knobs *parent = parents.items[roll_low(proposer, parents.count)]->knobs;
    if (!parent->asked.count || roll(proposer, 12) == 0)
        return proposer->expand(proposer, (Settings){0}, proposer->rng);
    Settings settings = knobs_turned(proposer->arena, parent);
    bool crosses = parents.count > 1 && roll(proposer, 4) == 0;
    if (crosses) {
        const Knobs *other = parents.items[roll(proposer, parents.count)]->knobs;
        FOR_EACH (knob, other->asked)
            if (roll(proposer, 2))
                settings = settings_with(proposer->arena, settings, (Setting){knob->name, knob->chosen});
    }
    for (int mutations = !crosses + roll_low(proposer, 3); mutations > 0; mutations--) {
        const Knob *knob = &parent->asked.items[roll(proposer, parent->asked.count)];
        int rank = roll_low(proposer, knob->values.count - 1);
        rank = knob->values.items[rank] == knob->chosen ? knob->values.count - 1 : rank;
        settings = settings_with(proposer->arena, settings, (Setting){knob->name, knob->values.items[rank]});
    }
    return expand_untried(proposer, settings);
}

/* Takes the candidate with the best upper confidence bound: its predicted speedup plus some of its uncertainty. */
static Candidate *take_most_promising(const Predictor *predictor, Candidates *pool, Forecast *forecasts) {
    int best = 0;
    double highest = -INFINITY;
    for (int n = 0; n < pool->count; n++) {
        Prediction prediction = predict(predictor, &forecasts[n]);
        double hope = prediction.mean + 0.8 * prediction.deviation;
        best = hope > highest ? n : best;
        highest = fmax(hope, highest);
    }
    Candidate *taken = pool->items[best];
    pool->items[best] = pool->items[--pool->count];
    forecasts[best] = forecasts[pool->count];
    return taken;
}

static void evolve(Proposer *proposer, Candidates *batch, int count) {
    Ranking ranking = rank_trials(proposer);
    recall_nearest_shapes(proposer, ranking, batch, count);
    Candidates parents = choose_parents(proposer, ranking), pool = {0};
    for (int tries = TRIES_FOR_EACH * BRED_FOR_EACH * count; tries > 0 && pool.count < BRED_FOR_EACH * count; tries--) {
        Candidate *child = breed(proposer, parents);
        if (is_new(proposer, &pool, child))
            PUSH(proposer->arena, &pool, child);
    }

    Predictor *predictor = predictor_new(proposer->arena, MOST_LEARNED + pool.count);
    for (int n = 0; n < ranking.count && n < MOST_LEARNED; n++)
        predictor_learn(predictor, ranking.items[n].record);
    Forecast *forecasts = NEW_ARRAY(proposer->arena, Forecast, pool.count);
    for (int n = 0; n < pool.count; n++)
        forecasts[n] = forecast_new(proposer->arena, predictor, &pool.items[n]->record);
    while (pool.count && batch->count < count) {
        Candidate *taken = take_most_promising(predictor, &pool, forecasts);
        predictor_assume(predictor, &taken->record);
        add_if_new(proposer, batch, taken);
    }
}

Candidates propose(Proposer *proposer, int count) {
    static void (*const strategies[STRATEGY_COUNT])(Proposer *, Candidates *, int) = {
        [STRATEGY_EVOLUTIONARY] = evolve,
        [STRATEGY_KNOB] = turn_each_knob,
        [STRATEGY_EXHAUSTIVE] = enumerate,
        [STRATEGY_RANDOM] = draw_at_random,
    };
    Candidates batch = {0};
    if (proposer->incumbent)
        strategies[proposer->strategy](proposer, &batch, count);
    else
        draw_at_random(proposer, &batch, 1);
    return batch;
}
