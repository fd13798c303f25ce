/* The weights of the cost model in src/cost. A target file sets them in its [cost] section.
 * library/targets/default.costs says what each one means, and has the value for a target that leaves it out. */
#pragma once

#define COST_WEIGHTS(WEIGHT)                                                                                           \
    WEIGHT(reverse_instructions)                                                                                       \
    WEIGHT(stride_instructions)                                                                                        \
    WEIGHT(interleave_instructions)                                                                                    \
    WEIGHT(transpose_instructions)                                                                                     \
    WEIGHT(lane_instructions)                                                                                          \
    WEIGHT(gather_instructions)                                                                                        \
    WEIGHT(mask_instructions)                                                                                          \
    WEIGHT(scalar_index_instructions)                                                                                  \
    WEIGHT(linear_index_instructions)                                                                                  \
    WEIGHT(lane_index_instructions)                                                                                    \
    WEIGHT(row_stream_instructions)                                                                                    \
    WEIGHT(store_slots)                                                                                                \
    WEIGHT(scattered_load_slots)                                                                                       \
    WEIGHT(evicted_load_slots)                                                                                         \
    WEIGHT(new_layout_transposes)                                                                                      \
    WEIGHT(adjacent_totals_transposes)                                                                                 \
    WEIGHT(scattered_totals_transposes)                                                                                \
    WEIGHT(overlap_loss)                                                                                               \
    WEIGHT(chain_cycles)                                                                                               \
    WEIGHT(step_cycles)                                                                                                \
    WEIGHT(tile_cycles)                                                                                                \
    WEIGHT(tail_cycles)                                                                                                \
    WEIGHT(row_guard_factor)                                                                                           \
    WEIGHT(adjacent_rows_waste)                                                                                        \
    WEIGHT(scattered_rows_waste)                                                                                       \
    WEIGHT(copy_cycles)                                                                                                \
    WEIGHT(transpose_cycles)                                                                                           \
    WEIGHT(guarded_packing_factor)                                                                                     \
    WEIGHT(panel_reuse)                                                                                                \
    WEIGHT(padding_reuse)                                                                                              \
    WEIGHT(least_real_share)                                                                                           \
    WEIGHT(outer_real_share)                                                                                           \
    WEIGHT(staging_cycles)                                                                                             \
    WEIGHT(gathered_staging_cycles)                                                                                    \
    WEIGHT(total_cycles)                                                                                               \
    WEIGHT(transposed_total_cycles)                                                                                    \
    WEIGHT(launches_to_pay)                                                                                            \
    WEIGHT(task_cycles)                                                                                                \
    WEIGHT(part_cycles)                                                                                                \
    WEIGHT(panel_read_rows)                                                                                            \
    WEIGHT(panel_pack_rows)                                                                                            \
    WEIGHT(panel_gather_rows)                                                                                          \
    WEIGHT(row_read_columns)                                                                                           \
    WEIGHT(row_pack_columns)                                                                                           \
    WEIGHT(stage_cycles)                                                                                               \
    WEIGHT(reuse_from_cache)                                                                                           \
    WEIGHT(reuse_for_packing)                                                                                          \
    WEIGHT(reuse_from_memory)                                                                                          \
    WEIGHT(winograd_vector_cycles)                                                                                     \
    WEIGHT(winograd_tile_steps)                                                                                        \
    WEIGHT(winograd_gain)                                                                                              \
    WEIGHT(wide_copy_instructions)                                                                                     \
    WEIGHT(narrow_copy_instructions)                                                                                   \
    WEIGHT(gathered_copy_instructions)                                                                                 \
    WEIGHT(block_cycles)                                                                                               \
    WEIGHT(slice_cycles)                                                                                               \
    WEIGHT(block_stage_cycles)                                                                                         \
    WEIGHT(block_overlap_loss)

#define COST_FIELD(name) double name;
typedef struct {
    COST_WEIGHTS(COST_FIELD)
} Costs;
#undef COST_FIELD

enum { COST_COUNT = sizeof(Costs) / sizeof(double) };

/* For code that treats all the weights alike. Their numbers follow the list above. */
extern const char *const cost_names[COST_COUNT];
double cost_weight(const Costs *costs, int number);
void set_cost_weight(Costs *costs, int number, double value);
