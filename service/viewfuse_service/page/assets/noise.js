// Noise for each kind of view. The draws are seeded, so a slider's position gives one answer.

/** A 32-bit xorshift generator (Marsaglia, 2003), with Box-Muller normals. */
export function generator(seed) {
  let state = Math.imul(seed + 1, 0x9e3779b1);
  const uniform = () => {
    state ^= state << 13;
    state ^= state >>> 17;
    state ^= state << 5;
    return (state >>> 0) / 2 ** 32;
  };
  const normal = () => Math.sqrt(-2 * Math.log(uniform())) * Math.cos(2 * Math.PI * uniform());
  return { uniform, normal, pick: (items) => items[Math.floor(uniform() * items.length)] };
}

/** A number moves by `level` × its training range × N(0, 1); a category is redrawn that often. */
export function noisyVector(spec, values, level, random) {
  return values.map((value, column) => {
    const categories = spec.categories?.[column];
    if (categories) {
      const other = random.pick(categories);
      return random.uniform() < level ? other : value;
    }
    const range = spec.low ? spec.high[column] - spec.low[column] : 1;
    const step = level * range * random.normal();
    return typeof value === "number" && step ? value + Number(step.toPrecision(4)) : value;
  });
}

export function noisyText(text, level, random) {
  return text.replace(/\S/gu, (letter) => {
    const other = random.pick("abcdefghijklmnopqrstuvwxyz");
    return random.uniform() < level ? other : letter;
  });
}

/** Changes RGBA `pixels` in place. */
export function addPixelNoise(pixels, level, random, isGrey) {
  for (let start = 0; start < pixels.length; start += 4) {
    const shared = random.normal();
    for (let channel = 0; channel < 3; channel++) {
      pixels[start + channel] += 255 * level * (isGrey ? shared : random.normal());
    }
  }
}
