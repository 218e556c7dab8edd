package main

import (
	"context"
	"io/fs"
	"iter"
	"os"
	"slices"
	"strings"
)

// An entry is a file to hash or, with err set, a path that could not be listed.
type entry struct {
	path string
	err  error
}

// walkFiles yields the regular files under each root, in the byte order of their
// paths, and passes other files to skip. It follows a link only if that is a root.
//
// Unlike filepath.WalkDir it does not clean paths, so each has its root as a literal prefix.
func walkFiles(ctx context.Context, roots []string, skip func(path string, mode fs.FileMode)) iter.Seq[entry] {
	return func(yield func(entry) bool) {
		var visitDirectory func(dir string) bool
		visitDirectory = func(dir string) bool {
			entries, err := os.ReadDir(dir) // the entries read before an error are valid
			if ctx.Err() != nil || err != nil && !yield(entry{dir, err}) {
				return false
			}
			if !os.IsPathSeparator(dir[len(dir)-1]) {
				dir += "/"
			}
			slices.SortFunc(entries, func(a, b fs.DirEntry) int { return strings.Compare(getSortKey(a), getSortKey(b)) })
			for _, e := range entries {
				shouldContinue, path := true, dir+e.Name()
				switch {
				case e.IsDir():
					shouldContinue = visitDirectory(path)
				case e.Type().IsRegular():
					shouldContinue = yield(entry{path: path})
				default:
					skip(path, e.Type())
				}
				if !shouldContinue {
					return false
				}
			}
			return true
		}
		for _, root := range roots {
			if info, err := os.Stat(root); err == nil && info.IsDir() {
				if !visitDirectory(root) {
					return
				}
			} else if !yield(entry{root, err}) {
				return
			}
		}
	}
}

// getSortKey sorts "a.go" before the directory "a", as it is before "a/b.go".
func getSortKey(e fs.DirEntry) string {
	if e.IsDir() {
		return e.Name() + "/"
	}
	return e.Name()
}
