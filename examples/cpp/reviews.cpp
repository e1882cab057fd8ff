// Usage: reviews MODEL [ENGINE FLAGS...]. Labels two reviews and answers a question.
#include <millrace/millrace.h>

#include <exception>
#include <iostream>

int main(int argc, char** argv) try {
  if (argc < 2) {
    std::cerr << "Usage: reviews MODEL [ENGINE FLAGS...]\n";
    return 2;
  }
  millrace::LLM llm(argv[1], {argv + 2, argv + argc});

  const std::vector<std::string> prompts = {"Review: I love it.\nIs this review positive or negative?",
                                            "Review: It broke in a day.\nIs this review positive or negative?"};
  for (const millrace::Classification& result : llm.classify(prompts, {"Positive", "Negative"})) {
    std::cout << result.label << ' ' << result.confidence << '\n';
  }

  millrace::GenerateOptions options;
  options.temperature = 0;
  options.max_tokens = 20;
  const std::vector<millrace::Message> conversation = {{"user", "What is the capital of France?"}};
  std::cout << llm.chat({conversation}, options).front().text << '\n';
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
