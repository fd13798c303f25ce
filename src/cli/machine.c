/* The commands about this machine: targets and cache. */
#include "cli/session.h"
#include "compile/choose_target.h"
#include "device/adapter.h"
#include "runtime/cache.h"
#include "stage_passes/vendor/vendor_pattern.h"

#include <inttypes.h>
#include <string.h>

static json_t *words_as_json(Words words) {
    json_t *list = json_array();
    FOR_EACH (word, words)
        json_array_append_new(list, json_text(*word));
    return list;
}

static void open_gpu(Context *context, void *data) {
    const Target *target = data;
    device_open(context, target->device, built_in_device(target->device), 0);
}

/* What this machine lacks in order to run the target, or NULL. */
static const char *missing_here(const Target *target) {
    Context context = {0};
    bool opens = !built_in_device(target->device) || attempt(&context, open_gpu, (void *)target);
    arena_free(&context.arena);
    return opens ? target_missing_feature(target) : "a device for it";
}

static json_t *memories_as_json(const Memory *memories, int count) {
    json_t *list = json_array();
    for (int n = 0; n < count; n++) {
        const Memory *memory = &memories[n];
        json_t *bytes = memory->bytes == INT64_MAX ? json_null() : json_integer(memory->bytes);
        json_array_append_new(list, json_pack("{s:s, s:o}", "name", memory->name, "bytes", bytes));
    }
    return list;
}

static json_t *target_as_json(const Target *target) {
    json_t *levels = json_array(), *instructions = json_array();
    FOR_EACH (level, target->levels)
        json_array_append_new(levels, json_pack("{s:s, s:i}", "name", level->name, "count", level->count));
    FOR_EACH (instruction, target->instructions)
        json_array_append_new(instructions, json_text(instruction->name));
    json_t *costs = json_object();
    for (int n = 0; n < COST_COUNT; n++)
        json_object_set_new(costs, cost_names[n], json_real(cost_weight(&target->costs, n)));
    return json_pack("{s:s, s:b, s:s, s:o, s:o, s:i, s:i, s:o, s:o, s:o, s:o, s:o}", "name", target->name, "runs_here",
                     !missing_here(target), "device", target->device, "features", words_as_json(target->features),
                     "flags", words_as_json(target->flags), "vector_bytes", target->vector_bytes, "threads",
                     target->threads, "levels", levels, "memories",
                     memories_as_json(target->memories.items, target->memories.count), "scratchpads",
                     memories_as_json(target->scratchpads.items, target->scratchpads.count), "instructions",
                     instructions, "costs", costs);
}

/* Prints the target's file. Whatever is added is written as comments, so the output is a valid target file too. */
static void show_target(Session *session, const char *name_or_path) {
    const Target *target = target_choose(&session->context, name_or_path);
    json_object_update_new(session->report, target_as_json(target));
    const char *missing = missing_here(target);
    const Offload *offload = target->offload;
    for (int n = 0; offload && n < offload->operator_count; n++)
        say(session, "# Operator %d, on %s: %s\n", n, offload->operators[n].dtypes,
            function_signature(read_operator(&session->context, &offload->operators[n])->function)->name);
    if (offload && !offload->has_kernels)
        return;
    say(session, "%s\n", target->text);
    if (missing) {
        say(session, "# This machine cannot run it: it lacks %s.\n", missing);
        return;
    }
    say(session, "# On this machine: threads %d", target->threads);
    FOR_EACH (memory, target->memories)
        if (memory->bytes != INT64_MAX)
            say(session, ", %s %" PRId64 "K", memory->name, memory->bytes / 1024);
    say(session, "\n");
}

static void list_targets(Session *session) {
    Context *context = &session->context;
    const char *chosen = target_load(context, NULL)->name;
    record(session->report, "default", json_text(chosen));
    json_t *targets = record(session->report, "targets", json_array());
    Words names = target_built_in_names(&context->arena);
    FOR_EACH (name, names) {
        const Target *target = target_load(context, *name);
        json_array_append_new(targets, target_as_json(target));
        const char *missing = missing_here(target);
        if (missing)
            say(session, "%-15s gives source only: this machine lacks %s\n", *name, missing);
        else
            say(session, "%-15s runs here%s\n", *name, strcmp(*name, chosen) == 0 ? ", and is the default" : "");
    }
    names = adapter_names(context);
    FOR_EACH (name, names) {
        json_array_append_new(targets, json_pack("{s:o, s:b, s:o}", "name", json_text(*name), "runs_here", true,
                                                 "adapter", json_text(adapter_path(&context->arena, *name))));
        say(session, "%-15s an adapter: %s\n", *name, adapter_path(&context->arena, *name));
    }
    json_array_append_new(targets, json_pack("{s:s, s:b}", "name", REFERENCE, "runs_here", true));
    say(session, "%-15s runs here: a slow interpreter that needs no compiler\n", REFERENCE);
}

void command_targets(Session *session) {
    if (session->operands.count > 1)
        refuse_call(session, "`targets` takes at most one target");
    const char *chosen = session->operands.count ? session->operands.items[0] : session->flags[FLAG_TARGET];
    if (chosen && strcmp(chosen, REFERENCE) == 0)
        fail(&session->context, NOWHERE, "`" REFERENCE "` is the interpreter, and has no description");
    if (session->flags[FLAG_TEST] && !chosen)
        refuse_call(session, "--test needs a target or an adapter");
    if (session->flags[FLAG_TEST])
        test_target(session, chosen);
    else if (chosen)
        show_target(session, chosen);
    else
        list_targets(session);
}

void command_cache(Session *session) {
    if (session->operands.count)
        refuse_call(session, "`cache` takes only flags, such as --clear, and not `%s`", session->operands.items[0]);
    Context *context = &session->context;
    Cache cache = cache_open(context);
    if (cache.problem)
        fail_with_help(context, NOWHERE, "set EINLOOM_CACHE to a folder of your own that nobody else can write to",
                       "nothing is being cached: %s", cache.problem);
    if (cache.is_read_only && session->flags[FLAG_CLEAR])
        fail(context, NOWHERE, "only root can clear %s", cache.folder);
    CacheUsage usage = cache_trim(context, &cache, session->flags[FLAG_CLEAR] ? 0 : INT64_MAX);
    json_object_update_new(session->report,
                           json_pack("{s:o, s:I, s:I, s:I, s:I}", "folder", json_text(cache.folder), "images",
                                     (json_int_t)usage.images, "kernels", (json_int_t)usage.kernels, "bytes",
                                     (json_int_t)usage.bytes, "limit_bytes", (json_int_t)cache.limit));
    say(session, "folder   %s%s\nkernels  %" PRId64 "\nimages   %" PRId64 "\nsize     %.1f MiB of at most %.1f\n",
        cache.folder, cache.is_read_only ? ", which is root's and is only read" : "", usage.kernels, usage.images,
        (double)usage.bytes / (1 << 20), (double)cache.limit / (1 << 20));
}
