// Continuous batching with sampling, on the best device. Requests of uneven lengths join the batch as others end, and
// long prompts run in chunks beside the others' decodes. The program fails unless every request gets the very tokens
// and log-probabilities that it gets alone.
//
//   decoder.h     a step of the model
//   scheduler.h   seats, pages and chunks
//   engine.h      the graph, sampling, and running ahead of the host
#include <iostream>

#include "batching/engine.h"
#include "batching/random_model.h"

namespace batching {
namespace {

constexpr Shape kShape{.query_heads = 4, .heads = 2, .head_size = 64, .inner = 512, .vocabulary = 1000};
constexpr int kLayers = 2;
constexpr int kPages = 14;  // Too few for four long requests, so some wait for pages.

std::vector<Request> make_requests(std::mt19937& random) {
  const auto prompt = [&](int length) {
    std::vector<int32_t> tokens(length);
    std::ranges::generate(tokens, [&] { return static_cast<int32_t>(random() % kShape.vocabulary); });
    return tokens;
  };
  return {{.prompt = prompt(5), .most_tokens = 20},
          {.prompt = prompt(70), .most_tokens = 6, .temperature = 0.7F, .top_k = 40, .seed = 1},
          {.prompt = prompt(1), .most_tokens = 12, .temperature = 1, .seed = 2},
          {.prompt = prompt(32), .most_tokens = 1, .temperature = 1.2F, .top_p = 0.9F, .seed = 3},
          {.prompt = prompt(100), .most_tokens = 9, .temperature = 0.8F, .top_k = 5, .top_p = 0.8F, .seed = 4},
          {.prompt = prompt(16), .most_tokens = 18, .temperature = 1, .top_p = 0.5F, .seed = 5},
          {.prompt = prompt(47), .most_tokens = 4},
          {.prompt = prompt(9), .most_tokens = 14, .temperature = 2, .seed = 6}};
}

// The slow way, which shares no state between tokens: each comes from a new request that has the earlier ones in its
// prompt.
std::vector<Token> generate_alone(Engine& engine, Request request) {
  std::vector<Token> tokens;
  for (const int count = std::exchange(request.most_tokens, 1); std::ssize(tokens) < count;) {
    engine.submit(request);
    engine.run();
    tokens.push_back(request.generated.at(0));
    request.prompt.push_back(tokens.back().id);
    request.generated.clear();
  }
  return tokens;
}

// Makes one of its own tokens a request's stop token, so that it ends early.
void stop_at(int index, Request& request, std::vector<Token>& expected) {
  request.stop = expected.at(index).id;
  expected.erase(std::ranges::find(expected, request.stop, &Token::id) + 1, expected.end());
}

bool serve_and_check() {
  const auto context =
      tilewright::create_context(tilewright::sized<tw_context_attrs>({.flags = TW_CONTEXT_CPU_STREAMS}));
  std::mt19937 random(std::random_device{}());
  const RandomModel model(context.get(), kShape, kLayers, kPages, random);
  Engine engine(context.get(), model.get());

  std::vector<Request> requests = make_requests(random);
  std::vector<std::vector<Token>> expected(requests.size());
  std::ranges::transform(requests, expected.begin(), [&](const Request& own) { return generate_alone(engine, own); });
  stop_at(6, requests[2], expected[2]);
  stop_at(0, requests[7], expected[7]);

  for (Request& request : requests) engine.submit(request);
  const int steps = engine.run();

  std::cout << tilewright::info(context.get()).plugin << ": " << requests.size() << " requests in " << steps
            << " steps\n";
  bool all_agree = true;
  for (size_t i = 0; i < requests.size(); ++i) {
    const bool agrees = requests[i].generated == expected[i];
    all_agree = all_agree && agrees;
    std::cout << (agrees ? "as alone" : "DIFFERS") << ", after a prompt of " << requests[i].prompt.size() << ':';
    for (const Token& token : requests[i].generated) std::cout << ' ' << token.id;
    std::cout << '\n';
  }
  return all_agree;
}

}  // namespace
}  // namespace batching

int main() {
  try {
    return batching::serve_and_check() ? 0 : 1;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
