// Numbers and times for display.

export const formatCount = new Intl.NumberFormat("en").format;

export const formatCompact = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 }).format;

// formatRate displays neither an undefined perSecond nor a small one as zero.
export function formatRate(perSecond) {
  if (perSecond === undefined) return "–";
  return perSecond > 0 && perSecond < 0.05 ? "<0.1/s" : `${formatCompact(perSecond < 10 ? perSecond : Math.round(perSecond))}/s`;
}

const timeOfDay = new Intl.DateTimeFormat("en", { timeStyle: "medium", hourCycle: "h23" });
const dayOfYear = new Intl.DateTimeFormat("en", { month: "short", day: "numeric" });

// formatTime returns the time of day of timestamp, prefixed by its date unless that is today.
export function formatTime(timestamp) {
  const date = new Date(timestamp);
  const isToday = date.toDateString() === new Date().toDateString();
  return isToday ? timeOfDay.format(date) : `${dayOfYear.format(date)} ${timeOfDay.format(date)}`;
}

// Each unit with its length in seconds and its decimals.
const units = [
  ["d", 86400, 1],
  ["h", 3600, 1],
  ["min", 60, 1],
  ["s", 1, 1],
  ["ms", 1e-3, 0],
  ["µs", 1e-6, 0],
];

// formatDuration keeps a trailing ".0", so that the width of a changing value is stable.
export function formatDuration(seconds) {
  const [unit, length, decimals] = units.find(([, length]) => seconds >= length) ?? units.at(-1);
  return `${(seconds / length).toFixed(decimals)} ${unit}`;
}

// formatPeriod is for a duration that does not change, such as a setting.
export const formatPeriod = (seconds) => formatDuration(seconds).replace(".0 ", " ");

// formatEstimate keeps two significant digits.
export const formatEstimate = (seconds) => formatPeriod(Number(seconds.toPrecision(2)));
