#include "onnx/operators.h"

#include "base/arena.h"

#include <string.h>

/* By name, and then by opset. */
static const OnnxOperator operators[] = {
    {"Abs", 6, "", NULL},
    {"Acos", 7, "", NULL},
    {"Acosh", 9, "", NULL},
    {"Add", 7, "", NULL},
    {"AffineGrid", 20, "tc", NULL},
    {"And", 7, "", NULL},
    {"ArgMax", 1, "", NULL},
    {"ArgMin", 1, "", NULL},
    {"Asin", 7, "", NULL},
    {"Asinh", 9, "", NULL},
    {"Atan", 7, "", NULL},
    {"Atanh", 9, "", NULL},
    {"Attention", 23, "", NULL},
    {"AveragePool", 7, "", NULL},
    {"BatchNormalization", 7, "", NULL},
    {"Bernoulli", 15, "", NULL},
    {"BitCast", 26, "", NULL},
    {"BitShift", 11, "", NULL},
    {"BitwiseAnd", 18, "", NULL},
    {"BitwiseNot", 18, "", NULL},
    {"BitwiseOr", 18, "", NULL},
    {"BitwiseXor", 18, "", NULL},
    {"BlackmanWindow", 17, "c", NULL},
    {"Cast", 6, "", NULL},
    {"CastLike", 15, "ts", NULL},
    {"CausalConvWithState", 27, "", NULL},
    {"Ceil", 6, "", NULL},
    {"Celu", 12, "", NULL},
    {"CenterCropPad", 18, "tc", NULL},
    {"Clip", 6, "", NULL},
    {"Col2Im", 18, "tcc", NULL},
    {"Compress", 9, "tcts", NULL},
    {"Concat", 4, "*", NULL},
    {"ConcatFromSequence", 11, "", NULL},
    {"Constant", 1, "", NULL},
    {"ConstantOfShape", 9, "c", NULL},
    {"Conv", 1, "", NULL},
    {"ConvInteger", 10, "", NULL},
    {"ConvTranspose", 1, "", NULL},
    {"Cos", 7, "", NULL},
    {"Cosh", 9, "", NULL},
    {"CumProd", 26, "tc", NULL},
    {"CumSum", 11, "tc", NULL},
    {"DFT", 17, "tc", "DFT_17"},
    {"DFT", 20, "tcc", NULL},
    {"DeformConv", 19, "", NULL},
    {"DepthToSpace", 1, "", NULL},
    {"DequantizeLinear", 10, "", NULL},
    {"Det", 11, "", NULL},
    {"Div", 7, "", NULL},
    {"Dropout", 7, "", "Dropout_7"},
    {"Dropout", 10, "tti", NULL},
    {"DynamicQuantizeLinear", 11, "", NULL},
    {"Einsum", 12, "*", NULL},
    {"Elu", 6, "", NULL},
    {"Equal", 7, "", NULL},
    {"Erf", 9, "", NULL},
    {"Exp", 6, "", NULL},
    {"Expand", 8, "tc", NULL},
    {"EyeLike", 9, "s", NULL},
    {"Flatten", 1, "", NULL},
    {"Floor", 6, "", NULL},
    {"GRU", 7, "", NULL},
    {"Gather", 1, "", NULL},
    {"GatherElements", 11, "", NULL},
    {"GatherND", 11, "", NULL},
    {"Gelu", 20, "", NULL},
    {"Gemm", 7, "", NULL},
    {"GlobalAveragePool", 1, "", NULL},
    {"GlobalLpPool", 2, "", NULL},
    {"GlobalMaxPool", 1, "", NULL},
    {"Greater", 7, "", NULL},
    {"GreaterOrEqual", 12, "", NULL},
    {"GridSample", 16, "", NULL},
    {"GroupNormalization", 18, "", "GroupNormalization_18"},
    {"GroupNormalization", 21, "", NULL},
    {"HammingWindow", 17, "c", NULL},
    {"HannWindow", 17, "c", NULL},
    {"HardSigmoid", 6, "", NULL},
    {"HardSwish", 14, "", NULL},
    {"Hardmax", 1, "", "Hardmax_1"},
    {"Hardmax", 13, "", NULL},
    {"Identity", 1, "", NULL},
    {"If", 1, "i", NULL},
    {"InstanceNormalization", 6, "", NULL},
    {"IsInf", 10, "", NULL},
    {"IsNaN", 9, "", NULL},
    {"LRN", 1, "", NULL},
    {"LSTM", 7, "", NULL},
    {"LayerNormalization", 1, "", NULL}, /* ONNX Runtime had it before opset 17. */
    {"LeakyRelu", 6, "", NULL},
    {"Less", 7, "", NULL},
    {"LessOrEqual", 12, "", NULL},
    {"LinearAttention", 27, "", NULL},
    {"Log", 6, "", NULL},
    {"LogSoftmax", 1, "", "LogSoftmax_1"},
    {"LogSoftmax", 13, "", NULL},
    {"Loop", 1, "cc*", NULL},
    {"LpNormalization", 1, "", NULL},
    {"LpPool", 2, "", NULL},
    {"MatMul", 1, "", NULL},
    {"MatMulInteger", 10, "", NULL},
    {"Max", 6, "*", NULL},
    {"MaxPool", 1, "", NULL},
    {"MaxUnpool", 9, "ttc", NULL},
    {"Mean", 6, "*", NULL},
    {"MeanVarianceNormalization", 9, "", NULL},
    {"MelWeightMatrix", 17, "cc", NULL},
    {"Min", 6, "*", NULL},
    {"Mish", 18, "", NULL},
    {"Mod", 10, "", NULL},
    {"Mul", 7, "", NULL},
    {"Multinomial", 7, "", NULL},
    {"Neg", 6, "", NULL},
    {"NegativeLogLikelihoodLoss", 12, "", NULL},
    {"NonMaxSuppression", 10, "tcsssss", NULL},
    {"NonZero", 9, "tcs", NULL},
    {"Not", 1, "", NULL},
    {"OneHot", 9, "tc", NULL},
    {"Optional", 15, "", NULL},
    {"OptionalGetElement", 15, "", NULL},
    {"OptionalHasElement", 15, "s", NULL},
    {"Or", 7, "", NULL},
    {"PRelu", 7, "", NULL},
    {"Pad", 2, "", "Pad_2"},
    {"Pad", 11, "tctc", NULL},
    {"Pow", 7, "", NULL},
    {"QLinearConv", 10, "", NULL},
    {"QLinearMatMul", 10, "", NULL},
    {"QuantizeLinear", 10, "", NULL},
    {"RMSNormalization", 23, "", NULL},
    {"RNN", 7, "", NULL},
    {"RandomNormal", 1, "", NULL},
    {"RandomNormalLike", 1, "s", NULL},
    {"RandomUniform", 1, "", NULL},
    {"RandomUniformLike", 1, "s", NULL},
    {"Range", 11, "kkk", NULL},
    {"Reciprocal", 6, "", NULL},
    {"ReduceL1", 1, "tc", NULL},
    {"ReduceL2", 1, "tc", NULL},
    {"ReduceLogSum", 1, "tc", NULL},
    {"ReduceLogSumExp", 1, "tc", NULL},
    {"ReduceMax", 1, "tc", NULL},
    {"ReduceMean", 1, "tc", NULL},
    {"ReduceMin", 1, "tc", NULL},
    {"ReduceProd", 1, "tc", NULL},
    {"ReduceSum", 1, "tc", NULL},
    {"ReduceSumSquare", 1, "tc", NULL},
    {"Relu", 6, "", NULL},
    {"Reshape", 5, "tc", NULL},
    {"Resize", 10, "tc", "Upsample"},
    {"Resize", 11, "ttcc", NULL},
    {"ReverseSequence", 10, "", NULL},
    {"RoiAlign", 10, "", "RoiAlign_10"},
    {"RoiAlign", 16, "", NULL},
    {"RotaryEmbedding", 23, "", NULL},
    {"Round", 11, "", NULL},
    {"STFT", 17, "tctc", NULL},
    {"Scan", 9, "*", NULL},
    {"Scatter", 9, "", "ScatterElements"},
    {"ScatterElements", 11, "", NULL},
    {"ScatterND", 11, "", NULL},
    {"Selu", 6, "", NULL},
    {"SequenceAt", 11, "tc", NULL},
    {"SequenceConstruct", 11, "*", NULL},
    {"SequenceEmpty", 11, "", NULL},
    {"SequenceErase", 11, "tc", NULL},
    {"SequenceInsert", 11, "ttc", NULL},
    {"SequenceLength", 11, "s", NULL},
    {"SequenceMap", 17, "*", NULL},
    {"Shape", 1, "s", NULL},
    {"Shrink", 9, "", NULL},
    {"Sigmoid", 6, "", NULL},
    {"Sign", 9, "", NULL},
    {"SimplifiedLayerNormalization", 1, "", NULL}, /* ONNX Runtime's own. */
    {"Sin", 7, "", NULL},
    {"Sinh", 9, "", NULL},
    {"Size", 1, "s", NULL},
    {"Slice", 1, "tcccc", NULL},
    {"Softmax", 1, "", "Softmax_1"},
    {"Softmax", 13, "", NULL},
    {"SoftmaxCrossEntropyLoss", 12, "", NULL},
    {"Softplus", 1, "", NULL},
    {"Softsign", 1, "", NULL},
    {"SpaceToDepth", 1, "", NULL},
    {"Split", 2, "tc", NULL},
    {"SplitToSequence", 11, "tc", NULL},
    {"Sqrt", 6, "", NULL},
    {"Squeeze", 1, "tc", NULL},
    {"Sub", 7, "", NULL},
    {"Sum", 6, "*", NULL},
    {"Swish", 24, "", NULL},
    {"Tan", 7, "", NULL},
    {"Tanh", 6, "", NULL},
    {"TensorScatter", 24, "", NULL},
    {"ThresholdedRelu", 10, "", NULL},
    {"Tile", 6, "tc", NULL},
    {"TopK", 1, "tc", NULL},
    {"Transpose", 1, "", NULL},
    {"Trilu", 14, "", NULL},
    {"Unique", 11, "tct", NULL},
    {"Unsqueeze", 1, "tc", NULL},
    {"Upsample", 7, "tc", NULL},
    {"Where", 9, "", NULL},
    {"Xor", 7, "", NULL},
};

static const OnnxOperator microsoft_operators[] = {
    {"Attention", 1, "", "MicrosoftAttention"},
    {"BiasGelu", 1, "", NULL},
    {"DequantizeLinear", 1, "", NULL},
    {"DynamicQuantizeMatMul", 1, "", NULL},
    {"EmbedLayerNormalization", 1, "", NULL},
    {"FastGelu", 1, "", NULL},
    {"FusedConv", 1, "", NULL},
    {"FusedGemm", 1, "", NULL},
    {"FusedMatMul", 1, "", NULL},
    {"GatherBlockQuantized", 1, "", NULL},
    {"Gelu", 1, "", NULL},
    {"GroupQueryAttention", 1, "ttttttc", NULL},
    {"MatMulIntegerToFloat", 1, "", NULL},
    {"MatMulNBits", 1, "", NULL},
    {"MultiHeadAttention", 1, "", NULL},
    {"QAttention", 1, "", NULL},
    {"QGemm", 1, "", NULL},
    {"QLinearAdd", 1, "", NULL},
    {"QLinearAveragePool", 1, "", NULL},
    {"QLinearConcat", 1, "tt*", NULL},
    {"QLinearGlobalAveragePool", 1, "", NULL},
    {"QLinearLeakyRelu", 1, "", NULL},
    {"QLinearMul", 1, "", NULL},
    {"QLinearSigmoid", 1, "", NULL},
    {"QLinearSoftmax", 1, "", NULL},
    {"QLinearWhere", 1, "", NULL},
    {"QuantizeLinear", 1, "", NULL},
    {"QuickGelu", 1, "", NULL},
    {"RotaryEmbedding", 1, "", "MicrosoftRotaryEmbedding"},
    {"SkipLayerNormalization", 1, "", NULL},
    {"SkipSimplifiedLayerNormalization", 1, "", NULL},
};

const OnnxOperator *microsoft_operator(const char *name) {
    for (int n = 0; n < COUNT_OF(microsoft_operators); n++)
        if (strcmp(microsoft_operators[n].name, name) == 0)
            return &microsoft_operators[n];
    return NULL;
}

const OnnxOperator *onnx_operator(const char *name, int64_t opset) {
    for (int n = COUNT_OF(operators) - 1; n >= 0 && opset <= NEWEST_OPSET; n--)
        if (operators[n].since <= opset && strcmp(operators[n].name, name) == 0)
            return &operators[n];
    return NULL;
}

static const OnnxOperator finders[] = {
    {"Compress", 1, "s", "FindCompress"},
    {"NonMaxSuppression", 1, "", "FindNonMaxSuppression"},
    {"NonZero", 1, "", "FindNonZero"},
    {"Unique", 1, "", "FindUnique"},
};

const OnnxOperator *finder_for(const OnnxOperator *row) {
    for (int n = 0; n < COUNT_OF(finders); n++)
        if (strcmp(finders[n].name, row->name) == 0)
            return &finders[n];
    return NULL;
}

bool is_finder(const OnnxOperator *row) {
    return finder_for(row) == row;
}

char input_role(const OnnxOperator *row, int position) {
    return row && position < (int)strlen(row->inputs) ? row->inputs[position] : 't';
}

bool is_random_operator(const char *name) {
    return strncmp(name, "Random", strlen("Random")) == 0 || strcmp(name, "Bernoulli") == 0 ||
           strcmp(name, "Multinomial") == 0;
}

bool is_type_attribute(const char *name) {
    static const char *const names[] = {
        "to", "dtype", "output_dtype", "output_datatype", "precision", "softmax_precision", "stash_type"};
    for (int n = 0; n < COUNT_OF(names); n++)
        if (strcmp(names[n], name) == 0)
            return true;
    return false;
}
