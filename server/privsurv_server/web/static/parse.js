// Reading what was typed. Nothing is guessed or dropped: what is unclear throws `Unreadable`.

export class Unreadable extends Error {}

const NUMBER = /^[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?$/i;

export const text = (typed) => typed?.trim() || undefined;

export function number(typed) {
  const given = text(typed)?.replace("−", "-");
  if (given === undefined) return undefined;
  if (NUMBER.test(given) && Number.isFinite(+given)) return +given;
  throw new Unreadable(
    /^-?\d+,\d+$/.test(given)
      ? `“${given}” has a comma. Use a point for decimals, and no mark for thousands.`
      : `“${given}” is not one number.`,
  );
}

/** In `0,5 1,5` or `1,000, 2,000`, spaces part the numbers, so the other commas are refused. */
export function numbers(typed) {
  const given = text(typed);
  if (/^-?\d+,\d+$/.test(given))
    throw new Unreadable(
      `“${given}” could be one number or two. Use a point for decimals, and a space between numbers.`,
    );
  const separator = /[\s;]/.test(given) ? /,?[\s;][\s;,]*/ : ",";
  return given?.split(separator).filter(Boolean).map(number);
}

/** The name of a study or a round. */
export function resourceName(typed) {
  if (/^([A-Za-z0-9][\w.-]*)?$/.test(typed.trim())) return text(typed);
  throw new Unreadable("Use letters, digits and _ . - only, and start with a letter or a digit.");
}

export function lines(typed) {
  const given = text(typed)?.split("\n").map(text).filter(Boolean);
  if (given?.length === 1 && /[,;]/.test(given[0]))
    throw new Unreadable(`“${given[0]}” would be one name. Put each on its own line.`);
  return given;
}

export const required = (parse) => (typed) => {
  const value = parse(typed);
  if (value === undefined) throw new Unreadable("Fill this in.");
  return value;
};

/** Why `read` fails, or nothing if it does not. */
export function problemOf(read) {
  try {
    read();
  } catch (error) {
    if (error instanceof Unreadable) return error.message;
    throw error;
  }
}
