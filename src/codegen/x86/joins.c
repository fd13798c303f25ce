/* Decides what the registers hold where ways join: after a branch, and at the head of a loop. */
#include "codegen/x86/allocator.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

/* Phis leave at least this many registers of a bank for the values between them. */
enum { SPARE_REGISTERS = 2, LOOP_ALIGNMENT = 32 };

static Operand new_label(Allocator *allocator) {
    return (Operand){OPERAND_LABEL, .number = allocator->machine->label_count++};
}

static void add_label(Allocator *allocator, Operand label, int alignment, const char *note) {
    add_real(allocator, (Operation){OPERATION_LABEL, .operands = {label, immediate(alignment)}, .note = note});
}

static void add_jump(Allocator *allocator, ZydisMnemonic mnemonic, Operand label) {
    add_real(allocator, (Operation){OPERATION(mnemonic, label)});
}

static void add_all(Allocator *allocator, Operations operations) {
    FOR_EACH (operation, operations)
        add_real(allocator, *operation);
}

/* Phis. */

/* A register that is empty at the join, and if possible now as well; or -1. */
static int empty_register(const Allocator *allocator, const Holdings *join, Bank bank, int hint) {
    if (hint >= 0 && !join->holders[bank][hint])
        return hint;
    int found = -1;
    for (int n = allocator->counts[bank]; n--;) {
        int number = allocator->orders[bank][n];
        if (!join->holders[bank][number] && (found < 0 || !allocator->now.holders[bank][number]))
            found = number;
    }
    return found;
}

static int empty_farthest(const Allocator *allocator, Holdings *join, Bank bank, int region_start) {
    int found = -1, farthest = -1;
    for (int number = 0; number < MOST_REGISTERS; number++) {
        const Virtual *virtual = join->holders[bank][number];
        if (virtual && virtual->start < region_start && next_use(allocator, virtual) > farthest) {
            farthest = next_use(allocator, virtual);
            found = number;
        }
    }
    return found;
}

/* A result stays in the register of its source if that is empty at the join. The others take empty registers, or
 * those of the values that are needed latest, or else slots. */
static void place_results(Allocator *allocator, Holdings *join, const Handover *handovers, int count,
                          const Region *region) {
    int placed[BANK_COUNT] = {0}, *numbers = NEW_ARRAY(allocator->arena, int, count);
    for (int n = 0; n < count; n++) {
        Virtual *result = handovers[n].result;
        numbers[n] = register_in(&allocator->now, handovers[n].source);
        if (++placed[result->bank] > allocator->counts[result->bank] - SPARE_REGISTERS) {
            give_slot(allocator, result, region->start);
            numbers[n] = INT_MAX;
        } else if (numbers[n] >= 0 && !join->holders[result->bank][numbers[n]]) {
            hold(join, result, numbers[n], false);
        } else {
            numbers[n] = -1;
        }
    }
    for (int n = 0; n < count; n++) {
        Virtual *result = handovers[n].result;
        if (numbers[n] >= 0)
            continue;
        int number = empty_register(allocator, join, result->bank, result->hint);
        hold(join, result, number >= 0 ? number : empty_farthest(allocator, join, result->bank, region->start), false);
    }
}

static Handover *list_handovers(Allocator *allocator, const Region *region, bool of_seconds) {
    Handover *handovers = NEW_ARRAY(allocator->arena, Handover, region->phis.count);
    for (int n = 0; n < region->phis.count; n++) {
        const Phi *phi = &region->phis.items[n];
        handovers[n] = (Handover){phi->result, of_seconds ? phi->second : phi->first};
    }
    return handovers;
}

static void hint_at_results(const Holdings *join, const Handover *handovers, int count) {
    for (int n = 0; n < count; n++)
        if (!handovers[n].source->constant)
            handovers[n].source->hint = register_in(join, handovers[n].result);
}

/* Branches. The side that is empty or usual goes first, and what it leaves in the registers stays there. */

static Holdings holdings_after(Allocator *allocator, const Region *branch, const Handover *handovers) {
    Holdings join = allocator->now;
    allocator->position = branch->finish;
    drop_dead(&join, branch->finish);
    for (Bank bank = 0; bank < BANK_COUNT; bank++)
        for (int number = 0; number < MOST_REGISTERS; number++) {
            const Virtual *virtual = join.holders[bank][number];
            int next = virtual ? next_use(allocator, virtual) : 0;
            if (join.is_stored[bank] >> number & 1 && (next == INT_MAX || next > allocator->loop_finish))
                join.holders[bank][number] = NULL;
        }
    place_results(allocator, &join, handovers, branch->phis.count, branch);
    return join;
}

static void lay_out_branch(Allocator *allocator, const Region *branch, Operations body, Operations otherwise) {
    Operand end = new_label(allocator), taken = new_label(allocator);
    if (!branch->is_rare) {
        add_jump(allocator, condition_forms[branch->condition ^ 1].jump, otherwise.count ? taken : end);
        add_all(allocator, body);
        if (otherwise.count) {
            add_jump(allocator, M(JMP), end);
            add_label(allocator, taken, 1, NULL);
        }
    } else {
        add_jump(allocator, condition_forms[branch->condition].jump, taken);
        Operations *usual = allocator->out;
        allocator->out = &allocator->rare;
        add_label(allocator, taken, 1, "rarely");
        add_all(allocator, body);
        add_jump(allocator, M(JMP), end);
        allocator->out = usual;
    }
    add_all(allocator, otherwise);
    add_label(allocator, end, 1, NULL);
}

void allocate_branch(Allocator *allocator, const Operation *operation) {
    const Region *branch = operation->region;
    int count = branch->phis.count;
    Holdings entry = allocator->now;
    Operations *outer = allocator->out, body = {0}, otherwise = {0};

    allocator->out = &otherwise;
    allocate_operations(allocator, branch->otherwise);
    Handover *handovers = list_handovers(allocator, branch, true);
    Holdings join = holdings_after(allocator, branch, handovers);
    reconcile(allocator, &join, handovers, count, branch->start, branch->finish);

    allocator->now = entry;
    drop_dead(&allocator->now, branch->middle);
    allocator->out = &body;
    handovers = list_handovers(allocator, branch, false);
    hint_at_results(&join, handovers, count);
    allocate_operations(allocator, branch->body);
    reconcile(allocator, &join, handovers, count, branch->start, branch->finish);

    allocator->out = outer;
    lay_out_branch(allocator, branch, body, otherwise);
    drop_dead(&allocator->now, branch->finish);
}

/* Loops. The values that are made inside get all the registers that they need at once. The rest go to the values from
 * outside that are used most, and then to those that only pass by. */

typedef struct {
    Allocator *allocator;
    const Region *loop;
    Bank bank;
    LIST(Virtual *) outsiders;
} Survey;

static void note_life(Survey *survey, const Virtual *virtual) {
    if (virtual->bank != survey->bank)
        return;
    survey->allocator->pressures[virtual->start]++;
    survey->allocator->pressures[virtual->end > virtual->start ? virtual->end : virtual->start + 1]--;
}

static void note_use(Survey *survey, Virtual *virtual, double weight) {
    if (!virtual || virtual->is_real || virtual->bank != survey->bank || virtual->start >= survey->loop->start)
        return;
    if (virtual->weighed_for != survey->loop) {
        virtual->weighed_for = survey->loop;
        virtual->weight = 0;
        PUSH(survey->allocator->arena, &survey->outsiders, virtual);
    }
    virtual->weight += weight;
}

static void survey_operations(Survey *survey, Operations operations, double weight) {
    enum { USUAL_TRIPS = 8 };
    FOR_EACH (operation, operations) {
        const Region *region = operation->region;
        if (operation->defines)
            note_life(survey, operation->operands[0].base);
        note_use(survey, operation->mask, 2 * weight);
        note_use(survey, operation->tied, weight / 2); /* It is copied either way. */
        for (const Operand *operand = operation->operands; operand < operation->operands + MOST_OPERANDS; operand++) {
            note_use(survey, operand->base, operand->may_be_memory ? weight : 2 * weight);
            note_use(survey, operand->index, 2 * weight);
        }
        if (!region)
            continue;
        double inside = operation->kind == OPERATION_LOOP ? USUAL_TRIPS * weight : weight;
        FOR_EACH (phi, region->phis) {
            note_life(survey, phi->result);
            if (phi->exit)
                note_life(survey, phi->exit);
        }
        note_use(survey, region->end.base, inside);
        survey_operations(survey, region->otherwise, inside);
        if (!region->is_rare)
            survey_operations(survey, region->body, inside);
    }
}

/* Returns the most registers that the loop's own values take at once. */
static int survey_loop(Survey *survey) {
    const Region *loop = survey->loop;
    int *pressures = survey->allocator->pressures, live = 0, most = 0;
    memset(pressures + loop->start, 0, (size_t)(loop->finish - loop->start + 1) * sizeof *pressures);
    FOR_EACH (phi, loop->phis)
        note_life(survey, phi->result);
    note_use(survey, loop->end.base, 1);
    survey_operations(survey, loop->body, 1);
    for (int position = loop->start; position < loop->finish; position++)
        most = (live += pressures[position]) > most ? live : most;
    return most;
}

static int heaviest_first(const void *left, const void *right) {
    const Virtual *a = *(Virtual *const *)left, *b = *(Virtual *const *)right;
    if (a->weight != b->weight)
        return a->weight < b->weight ? 1 : -1;
    if (a->start != b->start || a->uses.items[0] != b->uses.items[0])
        return a->start != b->start ? a->start - b->start : a->uses.items[0] - b->uses.items[0];
    if (a->bytes != b->bytes || !a->constant || !b->constant)
        return a->bytes - b->bytes;
    return memcmp(a->constant, b->constant, (size_t)a->bytes);
}

/* The values from outside that the loop keeps in registers. Sets whether there were others. */
static Survey choose_residents(Allocator *allocator, const Region *loop, Bank bank, bool *is_crowded) {
    static const int for_reloads[BANK_COUNT] = {[BANK_GENERAL] = 2, [BANK_VECTOR] = 1, [BANK_MASK] = 1};
    Survey survey = {allocator, loop, bank, {0}};
    int room = allocator->counts[bank] - survey_loop(&survey);
    if (survey.outsiders.count > room)
        room -= for_reloads[bank];
    for (int number = 0; number < MOST_REGISTERS; number++) {
        Virtual *virtual = allocator->now.holders[bank][number];
        if (virtual && virtual->end > loop->start && virtual->weighed_for != loop)
            note_use(&survey, virtual, 0.01 / (next_use(allocator, virtual) - (double)loop->start + 1));
    }
    if (survey.outsiders.count)
        qsort(survey.outsiders.items, (size_t)survey.outsiders.count, sizeof(Virtual *), heaviest_first);
    *is_crowded = survey.outsiders.count > room;
    if (*is_crowded)
        survey.outsiders.count = room > 0 ? room : 0;
    return survey;
}

static Holdings holdings_at_head(Allocator *allocator, const Region *loop, const Handover *handovers) {
    Holdings head = {0};
    Survey surveys[BANK_COUNT];
    for (Bank bank = 0; bank < BANK_COUNT; bank++) {
        bool is_crowded;
        surveys[bank] = choose_residents(allocator, loop, bank, &is_crowded);
        FOR_EACH (resident, surveys[bank].outsiders) {
            int number = register_in(&allocator->now, *resident);
            if (number >= 0) /* What an inner loop may evict is stored once, here. */
                hold(&head, *resident, number,
                     allocator->now.is_stored[bank] >> number & 1 || (is_crowded && loop->holds_loop));
        }
    }
    FOR_EACH (phi, loop->phis)
        phi->result->hint = phi->exit->hint;
    place_results(allocator, &head, handovers, loop->phis.count, loop);
    for (Bank bank = 0; bank < BANK_COUNT; bank++)
        FOR_EACH (resident, surveys[bank].outsiders) {
            int number = register_in(&allocator->now, *resident) < 0 ? empty_register(allocator, &head, bank, -1) : -1;
            if (number >= 0)
                hold(&head, *resident, number, true);
        }
    return head;
}

/* Sets how long the values at the loop's head are wanted, and leaves what they had in `others`. */
static void swap_wants(const Holdings *head, const Region *loop, int others[BANK_COUNT][MOST_REGISTERS]) {
    for (Bank bank = 0; bank < BANK_COUNT; bank++)
        for (int number = 0; number < MOST_REGISTERS; number++) {
            Virtual *virtual = head->holders[bank][number];
            if (!virtual || virtual->start >= loop->start)
                continue;
            int earlier = virtual->wanted_until;
            virtual->wanted_until = others[bank][number];
            others[bank][number] = earlier;
        }
}

void allocate_loop(Allocator *allocator, const Operation *operation) {
    const Region *loop = operation->region;
    int count = loop->phis.count, outer_finish = allocator->loop_finish, wants[BANK_COUNT][MOST_REGISTERS];
    Handover *handovers = list_handovers(allocator, loop, false);
    Holdings head = holdings_at_head(allocator, loop, handovers);
    FOR_EACH (phi, loop->phis)
        if (phi->result->slot) {
            phi->exit->slot = phi->result->slot;
            give_slot(allocator, phi->exit, loop->start);
        }
    reconcile(allocator, &head, handovers, count, loop->start, loop->start);

    Operand again = new_label(allocator);
    add_label(allocator, again, loop->holds_loop ? 1 : LOOP_ALIGNMENT,
              format_string(allocator->arena, "loop %s", operation->note ? operation->note : ""));
    for (Bank bank = 0; bank < BANK_COUNT; bank++)
        for (int number = 0; number < MOST_REGISTERS; number++)
            wants[bank][number] = loop->finish;
    swap_wants(&head, loop, wants);
    handovers = list_handovers(allocator, loop, true);
    hint_at_results(&head, handovers, count);
    allocator->loop_finish = loop->finish;
    drop_dead(&allocator->now, loop->start);
    allocate_operations(allocator, loop->body);
    reconcile(allocator, &head, handovers, count, loop->start, loop->finish - 1);
    allocator->loop_finish = outer_finish;
    swap_wants(&head, loop, wants);

    Operand end = loop->end.base ? place_of(allocator, loop->end.base, loop->end.bytes) : loop->end;
    add_real(allocator,
             (Operation){OPERATION(M(CMP), place_of(allocator, loop->phis.items[0].result, loop->end.bytes), end)});
    add_jump(allocator, M(JNZ), again);
    FOR_EACH (phi, loop->phis)
        if (register_in(&head, phi->result) >= 0)
            hold(&allocator->now, phi->exit, register_in(&head, phi->result), false);
    drop_dead(&allocator->now, loop->finish);
}
