// What a user has typed and chosen on a page. It is kept in the browser's history, so that Back brings it back.

/** @param {string} name */
export const recall = (name) => history.state?.[name];

/**
 * @param {string} name
 * @param {unknown} value
 */
export function remember(name, value) {
  history.replaceState({ ...history.state, [name]: value }, "");
}
