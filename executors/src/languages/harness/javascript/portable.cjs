// Runs `file` as the main module, or says on stderr that it does not parse.
const checked = require('child_process').spawnSync(process.execPath, ['--check', file]);
if (checked.status) {
  process.stderr.write(`unparsed\n${checked.stderr}`);
  process.exitCode = 1;
} else {
  process.argv[1] = require('path').resolve(file);
  require('module').runMain();
}
