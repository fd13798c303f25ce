/* Trains a small network to follow a curve, through einloom.h alone.
 *
 *     cc examples/train.c $(pkg-config --cflags --libs einloom) -o train && ./train */
#include <einloom.h>

#include <stdio.h>

enum { POINTS = 64, UNITS = 16, STEPS = 2000 };

static const char program[] = "def initialize(w):\n"
                              "    w[...] = normal(w.shape, seed=0)\n"
                              "\n"
                              "def train_step(w: [3, H], moments: [2, 3, H], x: [N], y: [N], step):\n"
                              "    guess[n] = sum(w[2, h] * tanh(w[0, h] * x[n] + w[1, h]))\n"
                              "    loss = mean((guess - y) ** 2)\n"
                              "    adam(w, grad(loss, w), moments[0], moments[1], step, lr=0.02)\n"
                              "    return loss\n";

static void train(EinloomFunction *initialize, EinloomFunction *train_step, EinloomError **error) {
    float w[3][UNITS], moments[2][3][UNITS] = {0}, x[POINTS], y[POINTS];
    for (int n = 0; n < POINTS; n++) {
        x[n] = 4.0F * (float)n / POINTS - 2;
        y[n] = x[n] * x[n] * x[n] - 2 * x[n];
    }
    EinloomValue arguments[] = {
        einloom_tensor(w, EINLOOM_F32, 2, (int64_t[]){3, UNITS}),
        einloom_tensor(moments, EINLOOM_F32, 3, (int64_t[]){2, 3, UNITS}),
        einloom_tensor(x, EINLOOM_F32, 1, (int64_t[]){POINTS}),
        einloom_tensor(y, EINLOOM_F32, 1, (int64_t[]){POINTS}),
        einloom_integer(0),
    };
    einloom_call_free(einloom_call(initialize, arguments, 1, error));

    for (int step = 1; step <= STEPS && !*error; step++) {
        arguments[4] = einloom_integer(step);
        EinloomCall *call = einloom_call(train_step, arguments, 5, error);
        if (call && (step == 1 || step % 400 == 0))
            printf("step %4d   loss %.5f\n", step, *(float *)einloom_result(call)->tensor.data);
        einloom_call_free(call);
    }
}

int main(void) {
    EinloomError *error = NULL;
    EinloomModule *module = einloom_compile(program, "train.ein", &error);
    EinloomFunction *initialize = einloom_function(module, "initialize", NULL, &error);
    EinloomFunction *train_step = einloom_function(module, "train_step", NULL, &error);
    train(initialize, train_step, &error);

    int status = error != NULL;
    if (error)
        fprintf(stderr, "%s\n", einloom_error_message(error));
    einloom_error_free(error);
    einloom_function_free(train_step);
    einloom_function_free(initialize);
    einloom_module_free(module);
    return status;
}
