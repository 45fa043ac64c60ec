// Plot a signal and play a sound. The editors have the members that editors.js lists.

import { element, fill, shape } from "./dom.js";
import { bytesOf, filePicker, readBase64 } from "./files.js";

const COLUMNS = 400;
const MOST_LANES = 32;

/** A lane for each channel, scaled to its own range in this recording. A missing sample is a gap. */
export function plot(name, names = []) {
  const preview = shape("svg", { class: "lanes", preserveAspectRatio: "none", role: "img", "aria-label": `Plot of ${name}` });
  const draw = (channels) => {
    const shown = channels.slice(0, MOST_LANES);
    preview.setAttribute("viewBox", `0 0 1 ${shown.length}`);
    preview.style.height = `${Math.min(Math.max(1.4 * shown.length, 4.5), 24)}rem`;
    fill(preview, shown.map((samples, lane) => {
      const known = Array.from(samples).filter((sample) => sample !== null);
      const [low, high] = [Math.min, Math.max].map((end) => known.reduce((a, b) => end(a, b), known[0] ?? 0));
      const height = (sample) => lane + (high > low ? 0.9 - (0.8 * (sample - low)) / (high - low) : 0.5);
      const range = `${Number(low.toPrecision(4))} to ${Number(high.toPrecision(4))}`;
      const title = `${names[lane] ?? `channel ${lane}`}: ${range}, ${samples.length} steps`;
      return fill(shape("path", { d: trace(samples, height) }), fill(shape("title", {}), title));
    }));
  };
  return { preview, draw };
}

/** A long recording is drawn by the least and greatest sample under each column of pixels. */
function trace(samples, height) {
  const stride = Math.ceil(samples.length / COLUMNS);
  let path = "";
  let pen = "M";
  for (let start = 0; start < samples.length; start += stride) {
    const own = Array.from(samples.slice(start, start + stride)).filter((sample) => sample !== null);
    const x = ((start + stride / 2) / samples.length).toFixed(4);
    if (own.length) path += `${pen}${x} ${height(Math.min(...own)).toFixed(3)}L${x} ${height(Math.max(...own)).toFixed(3)}`;
    pen = own.length ? "L" : "M";
  }
  return path;
}

export const channelNames = (spec) => (spec?.features?.length === spec?.channels && spec?.features) || [];

export function signalEditor(spec, onText) {
  const { preview, draw } = plot(spec.name, channelNames(spec));
  const picker = filePicker(`Signal file for ${spec.name}`, ".csv,.tsv,.txt,.json",
    async (file) => {
      onText({ text: await file.text(), view: spec.name });
      picker.value = ""; // Or the same file, saved anew, would count as no change.
    });
  return {
    size: `${spec.channels} × up to ${spec.steps} steps`,
    preview,
    controls: [picker, element("p.note", {}, "A table with a row for each step and a column for each channel, or JSON.")],
    load: () => (picker.value = ""),
    noisy(channels, level, random) {
      const sent = level === 0 ? channels : channels.map((samples, channel) => {
        const spread = level * (spec.high[channel] - spec.low[channel]);
        return samples.map((sample) => (sample === null ? null : sample + Number((spread * random.normal()).toPrecision(4))));
      });
      draw(sent);
      return sent;
    },
  };
}

/** The waveform over the browser's own controls. `show` gives the samples, or null if it has none. */
export function player(name, rate) {
  const { preview: wave, draw } = plot(name, [name]);
  const audio = element("audio", { controls: "", "aria-label": `Sound of ${name}` });
  const show = async (file) => {
    const source = `data:audio/wav;base64,${file.b64}`; // Browsers go by the content.
    if (audio.src !== source) audio.src = source;
    const samples = await decodeSound(file, rate).catch(() => null);
    draw(samples ? [samples] : []);
    return samples;
  };
  return { preview: element("div.sound", {}, wave, audio), show };
}

export function soundEditor(spec, onEdit) {
  // Browsers decode at no lower rate than this.
  const rate = Math.max(spec.rate, 8000);
  const { preview, show } = player(spec.name, rate);
  const picker = filePicker(`Sound file for ${spec.name}`, ".wav,.flac,.ogg,.oga,.opus,.mp3",
    (file) => readBase64(file).then(onEdit));
  return {
    size: `sound of up to ${spec.steps / spec.rate} s`,
    preview,
    controls: picker,
    load: () => (picker.value = ""),
    async noisy(file, level, random) {
      // What the browser cannot decode is sent as it is, for the server to say what is wrong.
      const samples = level > 0 && (await decodeSound(file, rate).catch(() => null));
      const spread = level * (spec.high[0] - spec.low[0]);
      const sent = samples ? await readBase64(wav(samples.map((sample) => sample + spread * random.normal()), rate)) : file;
      await show(sent);
      return sent;
    },
  };
}

async function decodeSound(file, rate) {
  const sound = await new OfflineAudioContext(1, 1, rate).decodeAudioData(bytesOf(file).buffer);
  const channels = Array.from({ length: sound.numberOfChannels }, (_, channel) => sound.getChannelData(channel));
  return channels[0].map((_, step) => channels.reduce((sum, own) => sum + own[step], 0) / channels.length);
}

/** A WAV file of one channel of 32-bit floats. */
function wav(samples, rate) {
  const size = samples.byteLength;
  const format = [Uint32Array.of(16), Uint16Array.of(3, 1), Uint32Array.of(rate, 4 * rate), Uint16Array.of(4, 32)];
  return new Blob(["RIFF", Uint32Array.of(36 + size), "WAVEfmt ", ...format, "data", Uint32Array.of(size), samples]);
}
