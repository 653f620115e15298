// Number formatting, equal to render/formatting.py, which a test checks.

const MAX_DECIMALS = 6;

/**
 * @param {number} magnitude
 * @param {number} digits
 */
function formatFixed(magnitude, digits) {
  // Python rounds an exact half to the even digit.
  const isHalf = (magnitude * 2 ** (digits + 1)) % 2 === 1;
  const rounded = isHalf ? (2 * Math.round((magnitude * 10 ** digits) / 2)) / 10 ** digits : magnitude;
  const [integerPart, decimals] = rounded.toFixed(digits).split(".");
  return integerPart.replace(/\B(?=(\d{3})+$)/g, ",") + (decimals ? `.${decimals}` : "");
}

/**
 * Returns `value` with `digits` decimals, or with more where it would round to 0 or to `upperLimit`.
 * @param {number} value
 * @param {number} digits
 * @param {number} [upperLimit]
 */
export function formatDecimal(value, digits, upperLimit = 0) {
  if (!Number.isFinite(value)) return "n/a";
  const magnitude = Math.abs(value);
  if (magnitude < 1e-12) return formatFixed(0, digits);
  const limits = upperLimit - magnitude > 1e-12 * upperLimit ? [0, upperLimit] : [0];
  const roundsToLimit = () => limits.includes(parseNumber(formatFixed(magnitude, digits)));
  while (digits < MAX_DECIMALS && roundsToLimit()) digits += 1;
  const step = 10 ** -digits;
  const bound = magnitude > step ? `>${(upperLimit - step).toFixed(digits)}` : `<${step.toFixed(digits)}`;
  return (value < 0 ? "−" : "") + (roundsToLimit() ? bound : formatFixed(magnitude, digits));
}

/** @param {number} value */
export const formatProportion = (value) => formatDecimal(100 * value, 1, 100);

/** @param {number} value */
export const formatPercent = (value) => (Number.isFinite(value) ? `${formatProportion(value)}%` : "n/a");

/** @param {number} value */
export function formatCount(value) {
  const magnitude = Math.abs(value);
  if (Math.abs(value - Math.round(value)) <= 1e-9 * magnitude) return formatDecimal(value, 0);
  const hasOneDecimal = Math.abs(value - Math.round(10 * value) / 10) < 1e-9;
  return formatDecimal(value, magnitude >= 10 || hasOneDecimal ? 1 : 2);
}

/** @param {string} text */
export function addSign(text) {
  if (text.includes("<")) return "≈0";
  return /^(−|n\/a|[0.]*$)/.test(text) ? text : `+${text}`;
}

/**
 * @param {number} value
 * @param {string} noun
 */
export const formatQuantity = (value, noun) =>
  `${formatCount(value)} ${noun}${value === 1 ? "" : noun.endsWith("s") ? "es" : "s"}`;

/**
 * Returns the value of a formatted number, or NaN.
 * @param {string} text
 */
export const parseNumber = (text) => (text.trim() ? Number(text.replace("−", "-").replace(/[,<>≈%]/g, "")) : NaN);

/** @param {string} text */
export const capitalizeFirst = (text) => text[0].toUpperCase() + text.slice(1);
