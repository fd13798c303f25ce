/* A model between its file and its text: names are resolved, the model's own functions are inlined, and constants are
 * values and not nodes. */
#pragma once

#include "onnx.pb-c.h"
#include "onnx/onnx.h"
#include "onnx/operators.h"

typedef struct OnnxNode OnnxNode;
typedef struct OnnxGraph OnnxGraph;
typedef struct OnnxValue OnnxValue;
typedef LIST(OnnxValue *) OnnxValues;

struct OnnxValue {
    const char *name;                /* The model's own, which may hold anything. */
    const OnnxGraph *graph;          /* Where it is defined. */
    const OnnxNode *producer;        /* For a node's output. */
    const Array *constant;           /* For an initializer or a Constant. */
    OnnxValue *initial;              /* For a subgraph's input: the input of its node that it starts as, or NULL. */
    const Onnx__TypeProto *type;     /* For an input of the model, if it states one. */
    const Onnx__TensorProto *packed; /* For a constant of a narrow type, whose `constant` is then its bytes. */
    const char *narrow;              /* The name of its type, if that is narrow. See onnx/narrow.c. */
    bool decides_shape;              /* Its elements must be known when compiling. */
    bool is_data;                    /* Its elements come from the data, and cannot be known when compiling. */
    bool has_length_from_data;       /* A subgraph gave it, in which data may have decided its shape. */
    const OnnxValue *elements_of;    /* For a part's input: another input, whose elements this takes by value. */
    const char *identifier;          /* What the text calls it. */
};

typedef struct {
    const char *name;
    const Onnx__AttributeProto *proto;
    OnnxValue *tensor;
    OnnxGraph *graph;
} OnnxAttribute;

struct OnnxNode {
    const char *function;
    const OnnxOperator *row;    /* NULL for a user's operator. */
    OnnxValues inputs, outputs; /* One that is left out is NULL. */
    LIST(OnnxAttribute) attributes;
    const char *narrow; /* A narrow type that it must be told, since only an input has it. */
    bool holds_finder;  /* In one of its subgraphs, at any depth. */
    OnnxValues key;     /* For a random operator: the integers that its numbers are a hash of. */
};

struct OnnxGraph {
    OnnxGraph *outer;
    const char *identifier;
    OnnxValues inputs, outputs;
    OnnxValues captured; /* What it reads from the graphs around it, other than constants. */
    LIST(OnnxNode *) nodes;
    OnnxNode *user; /* The node that it is an attribute of. */
};

typedef struct {
    const char *path;
    const Onnx__ModelProto *proto;
    LIST(OnnxGraph *) graphs; /* The model's own is first. */
    const char *users_file;
    LIST(const Onnx__ValueInfoProto *) initializers; /* The inputs that have one, and could be fed. */
    bool has_narrow_values, has_sizes_from_data;
    LIST(OnnxGraph *) parts; /* If it is cut: the graphs that run in turn, in the place of its own. */
    OnnxValue *seed, *run;   /* The last parameters of `main`, if the model has a random operator. */
} OnnxModel;

/* Fails with one error that lists every operator and type that is not supported. */
OnnxModel onnx_read(Context *context, const char *path, Names fed);
/* The nodes, each after those whose outputs it reads, and otherwise in their own order. */
const Onnx__NodeProto **onnx_sorted_nodes(Arena *arena, Onnx__NodeProto *const *nodes, size_t count);
/* The name of a tensor's narrow type, or NULL. */
const char *onnx_narrow_type(Arena *arena, const Onnx__TypeProto *type);
/* Sets `narrow` on a node and its outputs. Returns NULL, or the narrow type of an input that the node cannot take. */
const char *onnx_follow_narrow_types(Arena *arena, OnnxNode *node);
/* Sets `is_data`, in the model's own graph. */
void onnx_find_data(Arena *arena, const OnnxModel *model);
/* Sets `decides_shape`. */
void onnx_find_shape_deciders(Arena *arena, const OnnxModel *model);
/* Whether a node needs the elements of that input when compiling. */
bool onnx_must_be_known(const OnnxNode *node, int position);
/* Sets `parts`, if data decides a shape. */
void onnx_cut_into_parts(Arena *arena, OnnxModel *model);
/* Gives the text and the weights. */
ImportedModel onnx_print(Context *context, const OnnxModel *model);
const char *onnx_signature(Context *context, const OnnxModel *model);
