#include "report/tuning.h"

#include "report/format.h"

static double speedup_of(const Score *score) {
    return 1 / (1 - score->saved);
}

const char *tuning_as_table(Context *context, const Message *progress) {
    const Score *score = &progress->score;
    Text text = {.arena = &context->arena};
    text_format(&text, "%d trials, %d dropped, %d winners: the kernels run %.2f times as fast", score->trials,
                score->dropped, score->winners, speedup_of(score));
    if (progress->findings.count)
        text_format(&text, "\n%-8s  %5s  %6s  %7s  %s", "pass", "share", "trials", "speedup", "site, and its settings");
    FOR_EACH (finding, progress->findings) {
        text_format(&text, "\n%-8.8s  %4.0f%%  %6d  %7.2f  %s %s", finding->pass, 100 * finding->share, finding->trials,
                    finding->speedup, finding->extents, finding->summary);
        if (*finding->settings)
            text_format(&text, "\n%36s%s", "", finding->settings);
    }
    return text.bytes;
}

static json_t *progress_json(const void *data) {
    const Message *progress = data;
    const Score *score = &progress->score;
    json_t *sites = json_array();
    FOR_EACH (finding, progress->findings)
        json_array_append_new(sites, json_pack("{s:s, s:s, s:s, s:s, s:i, s:f, s:f}", "pass", finding->pass, "summary",
                                               finding->summary, "extents", finding->extents, "settings",
                                               finding->settings, "trials", finding->trials, "share", finding->share,
                                               "speedup", finding->speedup));
    return json_pack("{s:i, s:i, s:i, s:f, s:o}", "trials", score->trials, "dropped", score->dropped, "winners",
                     score->winners, "speedup", speedup_of(score), "sites", sites);
}

const char *tuning_as_json(Context *context, const Message *progress) {
    return json_in_arena(context, progress_json, progress);
}
