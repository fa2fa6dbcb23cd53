// Streams, events and graphs. Work runs when it is submitted, so there is never any to wait for.

#include "emulator.h"

namespace emu {

using Graph = std::vector<std::function<void()>>;

struct Stream {
  Graph* capture = nullptr;
};

struct Event {
  double seconds = 0;
  // The stream whose capture holds the event, if any.
  const Stream* captured_on = nullptr;
};

namespace {

u32 open_captures = 0;

Result synchronize(const Stream* stream) {
  LOCKED;
  forbid_in_capture(stream, "a synchronisation");
  release_pool_excess();
  return SUCCESS;
}

}  // namespace

void submit(Stream* stream, std::function<void()> work) {
  if (stream && stream->capture) {
    stream->capture->push_back(std::move(work));
  } else {
    work();
  }
}

void forbid_in_capture(const Stream* stream, const char* what) {
  if (stream ? stream->capture != nullptr : open_captures > 0)
    trap("%s during graph capture", what);
}

EXPORT Result cuStreamCreate(Stream** out, unsigned) {
  *out = new Stream;
  return SUCCESS;
}

EXPORT Result cuStreamDestroy_v2(Stream*) { return SUCCESS; }
EXPORT Result cuStreamWaitEvent(Stream*, Event*, unsigned) { return SUCCESS; }
EXPORT Result cuStreamSynchronize(Stream* stream) { return synchronize(stream); }
EXPORT Result cuCtxSynchronize() { return synchronize(nullptr); }

EXPORT Result cuEventCreate(Event** out, unsigned) {
  *out = new Event;
  return SUCCESS;
}

EXPORT Result cuEventRecord(Event* event, Stream* stream) {
  LOCKED;
  *event = {now_seconds(), stream && stream->capture ? stream : nullptr};
  return SUCCESS;
}

EXPORT Result cuEventSynchronize(Event* event) {
  LOCKED;
  if (event->captured_on) return synchronize(event->captured_on);
  release_pool_excess();
  return SUCCESS;
}

EXPORT Result cuEventQuery(Event*) { return SUCCESS; }

EXPORT Result cuEventElapsedTime(float* milliseconds, Event* start, Event* end) {
  *milliseconds = 1e3 * (end->seconds - start->seconds);
  return SUCCESS;
}

EXPORT Result cuEventElapsedTime_v2(float* milliseconds, Event* start, Event* end) {
  return cuEventElapsedTime(milliseconds, start, end);
}

EXPORT Result cuEventDestroy_v2(Event* event) {
  delete event;
  return SUCCESS;
}

EXPORT Result cuStreamBeginCapture_v2(Stream* stream, int) {
  LOCKED;
  if (settings().no_graphs || !stream) return NOT_SUPPORTED;
  forbid_in_capture(stream, "another capture");
  stream->capture = new Graph;
  open_captures++;
  report.recordings++;
  report.events += 'C';
  return SUCCESS;
}

EXPORT Result cuStreamEndCapture(Stream* stream, Graph** out) {
  LOCKED;
  if (!stream || !stream->capture) return INVALID_VALUE;
  *out = stream->capture;
  stream->capture = nullptr;
  open_captures--;
  return SUCCESS;
}

// CubeCL lists the nodes only to look for allocations, which have trapped by then.
EXPORT Result cuGraphGetNodes(Graph*, void**, u64* count) {
  *count = 0;
  return SUCCESS;
}

EXPORT Result cuGraphInstantiateWithFlags(Graph** out, Graph* graph, u64) {
  *out = new Graph(*graph);
  return SUCCESS;
}

EXPORT Result cuGraphUpload(Graph*, Stream*) { return SUCCESS; }

EXPORT Result cuGraphLaunch(Graph* graph, Stream* stream) {
  LOCKED;
  forbid_in_capture(stream, "a replay");
  report.replays++;
  report.events += 'G';
  for (const auto& work : *graph) work();
  return SUCCESS;
}

EXPORT Result cuGraphDestroy(Graph* graph) {
  delete graph;
  return SUCCESS;
}

EXPORT Result cuGraphExecDestroy(Graph* graph) { return cuGraphDestroy(graph); }

}  // namespace emu
