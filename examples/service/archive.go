package main

import (
	"context"
	"errors"
	"os"
	"path/filepath"
)

// An archive stores thumbnails in a directory. It substitutes for the slow
// storage back end of a production service.
type archive struct{ dir string }

// openArchive creates dir or, if dir is empty, a new temporary directory.
func openArchive(dir string) (archive, error) {
	if dir == "" {
		dir, err := os.MkdirTemp("", "thumbnails-")
		return archive{dir}, err
	}
	return archive{dir}, os.MkdirAll(dir, 0o750)
}

// save writes id.png. A process that is killed leaves no partial file under
// that name. Package os takes no context; a remote store would use one.
func (a archive) save(_ context.Context, id string, thumbnail []byte) error {
	name := filepath.Join(a.dir, id+".png")
	if err := os.WriteFile(name+".tmp", thumbnail, 0o640); err != nil {
		return errors.Join(err, os.RemoveAll(name+".tmp"))
	}
	return os.Rename(name+".tmp", name)
}
