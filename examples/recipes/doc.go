// Package recipes has only tests. Each file starts with the code of one recipe
// of docs/recipes.md, followed by tests of what that page states.
package recipes
