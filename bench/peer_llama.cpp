// The peer's GGUF file on one thread, in the same AVX2 build of llama.cpp that the toolkit links:
// a line of text in, and its milliseconds and answer out.
#include <algorithm>
#include <chrono>
#include <iostream>
#include <string>
#include <vector>

#include "llama.h"

int main(int, char **arguments) {
    llama_log_set([](ggml_log_level, const char *, void *) {}, nullptr);
    llama_backend_init();
    llama_model *model = llama_model_load_from_file(arguments[1], llama_model_default_params());
    if (!model) return 1;
    llama_context_params settings = llama_context_default_params();
    settings.n_ctx = 512;
    settings.n_threads = settings.n_threads_batch = 1;
    llama_context *context = llama_init_from_model(model, settings);
    const llama_vocab *vocab = llama_model_get_vocab(model);
    for (std::string text; std::getline(std::cin, text);) {
        auto began = std::chrono::steady_clock::now();
        std::string prompt = "Text: " + text + "\nAnswer:\n", answer;
        std::vector<llama_token> ids(512);
        ids.resize(llama_tokenize(vocab, prompt.data(), prompt.size(), ids.data(), ids.size(), false, false));
        llama_memory_clear(llama_get_memory(context), false);
        for (int written = 0; written < 24; written++) {
            if (llama_decode(context, llama_batch_get_one(ids.data(), ids.size()))) return 1;
            const float *logits = llama_get_logits_ith(context, -1);
            ids = {llama_token(std::max_element(logits, logits + llama_vocab_n_tokens(vocab)) - logits)};
            if (ids[0] == llama_vocab_eos(vocab)) break;
            char piece[256];
            answer.append(piece, llama_token_to_piece(vocab, ids[0], piece, sizeof piece, 0, false));
        }
        std::replace(answer.begin(), answer.end(), '\n', ' ');
        std::chrono::duration<double, std::milli> took = std::chrono::steady_clock::now() - began;
        std::cout << took.count() << ' ' << answer << std::endl;
    }
}
