#include "data/chat/chat_replies.h"

#include <algorithm>
#include <optional>

#include "core/error.h"
#include "core/text.h"
#include "data/chat/chat_values.h"

namespace lockstep {
namespace {

// A sequence for each reply makes the text grow with the square of a chat's length.
constexpr int64_t kMostSequenceBytes = int64_t{256} << 20;
constexpr std::string_view kThinkBegins = "<think>";
constexpr std::string_view kThinkEnds = "</think>";

// A reply at the end of what comes before it.
struct LastReply {
  RenderedChat laid_out;
  TextSpan span{};
  // Why it is not what generation gives followed by what the template writes, if it is not.
  const char* remark = nullptr;
  bool is_spliced = false;
  bool calls = false;

  std::string_view context() const { return std::string_view(laid_out.text).substr(0, span.begin); }
  std::string_view text() const {
    return std::string_view(laid_out.text).substr(span.begin, span.end - span.begin);
  }
};

// How many bytes of `written` say what `wanted` begins with, whatever their white space; and
// whether that is all of `wanted`.
std::pair<size_t, bool> matched_start(std::string_view wanted, std::string_view written) {
  size_t at = 0;
  while (true) {
    const std::string_view want = without_start_space(wanted);
    const std::string_view have = without_start_space(written.substr(at));
    const size_t same = common_start(without_end_space(want), have);
    const size_t step = without_end_space(want.substr(0, same)).size();
    if (step == 0) return {at + common_start(wanted, written.substr(at)), want.empty()};
    wanted = want.substr(step);
    at = written.size() - have.size() + step;
  }
}

// Whether `text` has the letters and digits of `part` in order. Those of ASCII survive any
// escaping.
bool keeps_letters(std::string_view text, std::string_view part) {
  const bool has_escapes = text.find("\\u") != text.npos;
  size_t at = 0;
  for (const char byte : part) {
    const bool is_wide = (byte & 0x80) != 0 && byte != jinja::kGuard;
    const bool counts = (is_wide && !has_escapes) || (byte >= '0' && byte <= '9') ||
                        ((byte | 0x20) >= 'a' && (byte | 0x20) <= 'z');
    if (!counts) continue;
    at = text.find(byte, at);
    if (at == text.npos) return false;
    ++at;
  }
  return true;
}

class ReplyMarker {
 public:
  ReplyMarker(const AdaptedChat& chat, const ChatProgram& program, const TemplateTraits& traits,
              ChatNotices& remarks)
      : chat_(chat),
        traits_(traits),
        remarks_(remarks),
        renderer_(program, chat.variables, chat.values) {}

  std::vector<MarkedChat> run() {
    sequences_.push_back({renderer_.whole(chat_.values)});
    // From the last, since a later reply's sequence may hold earlier ones.
    for (size_t i = chat_.messages.size(); i-- > 0;) {
      if (chat_.messages[i].is_learnt_reply) place(last_reply(i));
    }
    if (sequences_.size() > 1 && sequences_.front().targets.empty())
      sequences_.erase(sequences_.begin());
    for (MarkedChat& sequence : sequences_)
      std::ranges::sort(sequence.targets, {}, &TextSpan::begin);
    return std::move(sequences_);
  }

 private:
  std::span<const jinja::Value> first(size_t count) const {
    return std::span(chat_.values).first(count);
  }

  LastReply last_reply(size_t index) {
    const bool ends_chat = index + 1 == chat_.values.size();
    const AdaptedMessage& message = chat_.messages[index];
    jinja::Items turns(first(index + 1).begin(), first(index + 1).end());
    if (message.has_joined_reasoning)
      turns.back() = with_member(turns.back(), "content", traits_.content(message.content));
    const bool is_whole = ends_chat && !message.has_joined_reasoning;
    LastReply reply{is_whole ? sequences_.front().laid_out : renderer_.whole(turns)};
    const std::optional<RenderedChat> prompt = renderer_.attempt(first(index), true);
    if (prompt && reply.laid_out.text.starts_with(prompt->text)) {
      reply.span.begin = prompt->text.size();
    } else {
      find_start(index, prompt, reply);
    }
    find_end(reply);
    if (!keeps_letters(reply.text(), message.content)) restore(index, prompt, reply);
    reply.calls = chat_.values[index].member("tool_calls").is_defined();
    return reply;
  }

  void find_end(LastReply& reply) const {
    const std::string_view rest = std::string_view(reply.laid_out.text).substr(reply.span.begin);
    const size_t size = rest.ends_with(traits_.trailer) ? rest.size() - traits_.trailer.size()
                                                        : without_end_space(rest).size();
    reply.span.end = reply.span.begin + size;
  }

  // For a reply whose conversation does not begin with its generation prompt. Trial texts in place
  // of the reply and of its question show where the template puts the two.
  void find_start(size_t index, const std::optional<RenderedChat>& prompt, LastReply& reply) {
    const auto refuse_reply = [&] {
      refuse("it is not clear where the reply of message {} begins", index + 1);
    };
    jinja::Items trial(first(index).begin(), first(index).end());
    trial.push_back(traits_.message("assistant", kProbeReply));
    const auto before_reply = [&] {
      std::string text = renderer_.whole(trial).text;
      if (text.rfind(kProbeReply) == text.npos) refuse_reply();
      return text.erase(text.rfind(kProbeReply));
    };
    const std::string before = before_reply();
    const size_t agreed = common_start(before, reply.laid_out.text);
    size_t asked = index;
    // The text of a reply that calls a tool may be left out, or come before the call.
    while (asked > 0 && chat_.values[asked - 1].member("tool_calls").is_defined()) --asked;
    if (!prompt || asked == 0) {
      reply.span.begin = std::min(
          agreed, before.size() - (before.ends_with(traits_.lead) ? traits_.lead.size() : 0));
      return;
    }

    trial[asked - 1] =
        with_member(trial[asked - 1], "content", traits_.content(std::string(kProbeQuestion)));
    const auto after_question = [&](const std::string& text, std::string_view real) {
      const size_t at = text.rfind(kProbeQuestion);
      if (at == text.npos || !real.ends_with(text.substr(at + kProbeQuestion.size())))
        refuse_reply();
      return text.substr(at + kProbeQuestion.size());
    };
    const std::string written = after_question(before_reply(), before);
    const std::string prompted =
        after_question(renderer_.prompt(std::span(trial).first(index)).text, prompt->text);
    const size_t history = before.size() - written.size();
    if (agreed < history) refuse_reply();
    const auto [matched, is_whole] = matched_start(prompted, written);
    // The two would part inside a call just before the reply, which is no part of it.
    if (asked < index && !is_whole) refuse_reply();
    const std::string_view unmatched = std::string_view(written).substr(matched);
    if (!is_whole && !is_blank_layout(unmatched) && prompted.ends_with(unmatched) &&
        agreed == before.size()) {
      // The prompt has more text between the question and the reply's opening.
      return splice(*prompt, prompt->text.size(), before.size(), before.size(), reply);
    }
    if (!is_whole || history + matched > agreed)
      reply.remark =
          "the template opens a finished reply otherwise than its generation prompt does, and the "
          "reply was learnt as the template writes it; a variable such as enable_thinking may make "
          "the two agree";
    reply.span.begin = std::min(history + matched, agreed);
    const size_t prompt_history = prompt->text.size() - prompted.size();
    if (prompt->text.compare(0, prompt_history, before, 0, history) != 0)
      splice(*prompt, prompt_history, history, reply.span.begin, reply);
  }

  // Puts the first `kept` bytes of the prompt in place of the reply's first `replaced`.
  static void splice(RenderedChat prompt, size_t kept, size_t replaced, size_t begin,
                     LastReply& reply) {
    prompt.cut(kept);
    prompt.append(reply.laid_out, replaced);
    reply = {std::move(prompt),
             {kept + begin - replaced, 0},
             "the template drops or moves earlier text, such as the system prompt, once a reply "
             "follows it, so the reply was put after its generation prompt",
             true};
  }

  // Some templates cut the reasoning even from the last reply, though their models generate it.
  void restore(size_t index, const std::optional<RenderedChat>& prompt, LastReply& reply) {
    std::string_view content = chat_.messages[index].content;
    const size_t end = content.find(kThinkEnds);
    const bool calls = chat_.values[index].member("tool_calls").is_defined();
    if (end == content.npos) {
      if (!calls) remarks_.insert("the template changes or leaves out part of a reply's text");
      return;
    }
    const std::string_view thought = without_start_space(content).substr(
        without_start_space(content).starts_with(kThinkBegins) ? kThinkBegins.size() : 0);
    if (keeps_letters(reply.text(), thought)) return;
    if (!prompt || calls)
      refuse("it does not lay out the reasoning before </think> in message {}", index + 1);
    if (without_end_space(prompt->text).ends_with(kThinkBegins))
      content = without_start_space(thought);
    reply = {*prompt, {prompt->text.size(), 0}};
    reply.laid_out.generated.clear();
    reply.laid_out.append(RenderedChat(std::string(content) + traits_.closing + traits_.trailer),
                          0);
    find_end(reply);
    reply.is_spliced = true;
    reply.remark =
        "the template removes the reasoning from a finished reply, so the whole reply was put "
        "after its generation prompt";
  }

  // Where `text` has the reply in the same context, if it does.
  std::optional<TextSpan> found_in(std::string_view text, const LastReply& reply) {
    if (!text.starts_with(reply.context())) return std::nullopt;
    const size_t begin = reply.span.begin;
    if (text.substr(begin).starts_with(reply.text())) return reply.span;
    if (traits_.lead.empty() || !reply.text().starts_with(traits_.lead)) return std::nullopt;
    const std::string_view bare = reply.text().substr(traits_.lead.size());
    if (!text.substr(begin).starts_with(bare)) return std::nullopt;
    remarks_.insert(
        "the template writes an empty reasoning block only before the last reply, and earlier ones "
        "were learnt without it");
    return TextSpan{begin, begin + bare.size()};
  }

  void place(LastReply reply) {
    if (reply.remark != nullptr) remarks_.insert(reply.remark);
    for (MarkedChat& sequence : sequences_) {
      const auto span = found_in(sequence.laid_out.text, reply);
      if (!span) continue;
      if (sequence.targets.empty()) sequence.ends_in_call = reply.calls;
      return mark(sequence, *span, common_start(sequence.laid_out.text, reply.laid_out.text));
    }
    if (!reply.is_spliced)
      remarks_.insert(
          "the template removes or rewrites earlier text, such as a reply's reasoning, once a "
          "later turn follows, so that reply was learnt in a sequence of its own");
    bytes_ += std::ssize(reply.laid_out.text);
    if (bytes_ > kMostSequenceBytes)
      refuse("its replies need a sequence each, and those would pass {}",
             format_bytes(kMostSequenceBytes));
    sequences_.push_back({.laid_out = std::move(reply.laid_out), .ends_in_call = reply.calls});
    mark(sequences_.back(), reply.span, sequences_.back().laid_out.text.size());
  }

  // Up to `reach` the sequence is the same as if the reply were its last.
  void mark(MarkedChat& sequence, TextSpan span, size_t reach) {
    if (sequence.laid_out.generated.empty()) {
      if (span.begin < span.end) sequence.targets.push_back(span);
      return;
    }
    size_t end = 0;
    for (const TextSpan block : sequence.laid_out.generated) {
      if (block.end <= span.begin || block.begin >= std::max(reach, span.end)) continue;
      sequence.targets.push_back(block);
      end = block.end;
    }
    if (end < span.end)
      remarks_.insert(
          "the template's generation blocks leave out a reply or its end, which was therefore not "
          "learnt");
  }

  const AdaptedChat& chat_;
  const TemplateTraits& traits_;
  ChatNotices& remarks_;
  ChatRenderer renderer_;
  std::vector<MarkedChat> sequences_;
  int64_t bytes_ = 0;
};

}  // namespace

std::vector<MarkedChat> mark_replies(const AdaptedChat& chat, const ChatProgram& program,
                                     const TemplateTraits& traits, ChatNotices& remarks) {
  return ReplyMarker(chat, program, traits, remarks).run();
}

}  // namespace lockstep
