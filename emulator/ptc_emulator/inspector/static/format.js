// Numbers and times, in words.

const numbers = new Intl.NumberFormat("en");
const times = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" });

export const count = (number) => numbers.format(number);
export const plural = (number, one, many = `${one}s`) => `${count(number)} ${number === 1 ? one : many}`;
export const timeOfDay = (seconds) => times.format(seconds * 1000);
export const shortLabel = (workspace) => workspace.slice(0, 6);
export const joined = (...parts) => parts.filter(Boolean).join(" · ");

export function duration(seconds) {
  if (seconds < 1) return `${Math.max(Math.round(seconds * 1000), 0)} ms`;
  return seconds < 60 ? `${seconds.toFixed(1)} s` : countdown(seconds);
}

export function countdown(seconds) {
  const whole = Math.max(Math.floor(seconds), 0);
  const minutes = Math.floor(whole / 60);
  if (minutes >= 60) return `${count(Math.floor(minutes / 60))} h ${minutes % 60} min`;
  return `${minutes} min ${String(whole % 60).padStart(2, "0")} s`;
}

export function bytes(size) {
  if (size < 1000) return plural(size, "byte");
  return size < 1e6 ? `${(size / 1e3).toFixed(1)} kB` : `${(size / 1e6).toFixed(1)} MB`;
}
