// Creates a study, also when the response to an earlier attempt was lost.

/**
 * @typedef {object} Preview
 * @property {object} body The request body.
 * @property {{ name: string } & Record<string, unknown>} definition `body` with its defaults.
 */

const HTTP_CONFLICT = 409;

/**
 * Resolves once a study with exactly the previewed definition exists.
 *
 * @param {Preview} preview
 * @param {(method: string, path: string, options?: object) => Promise<any>} change
 */
export async function createStudy({ body, definition }, change) {
  try {
    await change("POST", "studies", { body });
  } catch (error) {
    const { status, mayPass } = /** @type {{ status?: number, mayPass?: boolean }} */ (error);
    if (status !== HTTP_CONFLICT && !mayPass) throw error;
    const stored = await change("GET", `studies/${definition.name}`).catch(() => ({}));
    const isIdentical = Object.entries(definition).every(
      ([key, value]) => JSON.stringify(stored[key]) === JSON.stringify(value),
    );
    if (!isIdentical) throw error;
  }
}
