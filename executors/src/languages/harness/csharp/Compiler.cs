// Compiles each request on stdin, into the file `results`: a flag, a length, then the assembly or
// the errors. The arguments are folders of references.
using System;
using System.Collections.Generic;
using System.IO;
using System.Linq;
using System.Text;
using System.Text.Json;
using Microsoft.CodeAnalysis;
using Microsoft.CodeAnalysis.CSharp;

static class Compiler
{
    static readonly string[] Implicit =
    [
        "System", "System.Collections.Generic", "System.IO", "System.Linq", "System.Threading",
        "System.Threading.Tasks",
    ];

    static void Main(string[] folders)
    {
        MetadataReference[] framework = folders.SelectMany(References).ToArray();
        using JsonDocument requests = JsonDocument.Parse(Console.OpenStandardInput());
        using BinaryWriter results = new(File.Create("results"));
        foreach (JsonElement request in requests.RootElement.EnumerateArray())
        {
            using MemoryStream assembly = new();
            var emitted = Compile(request, framework).Emit(assembly);
            var errors = emitted.Diagnostics.Where(each => each.Severity == DiagnosticSeverity.Error);
            byte[] bytes = emitted.Success
                ? assembly.ToArray()
                : Encoding.UTF8.GetBytes(string.Join('\n', errors.Take(20).Select(Describe)));
            results.Write(emitted.Success);
            results.Write(bytes.Length);
            results.Write(bytes);
        }
    }

    static CSharpCompilation Compile(JsonElement request, MetadataReference[] framework)
    {
        string? Text(string key) => request.GetProperty(key).GetString();
        bool isScript = Text("mode") == "script";
        SyntaxTree completion = Shapes.Parse(Text("code")!, "main.cs");
        var given = Shapes.Parse(Text("starter")!, "").GetCompilationUnitRoot().Usings;
        var usings = Implicit.Select(name => $"using {name};").Concat(given.Select(each => each.ToString()));
        List<SyntaxTree> trees =
        [
            Shapes.Parse(string.Concat(usings.Select(each => $"global {each}")), "main.usings.cs"),
            isScript ? completion : Shapes.AsLibrary(completion),
        ];
        // The completion may not put a type of its own in place of one that the tests use.
        Dictionary<string, ReportDiagnostic> stricter = [];
        if (Text("mode") == "asserts")
        {
            trees.Add(Shapes.Tests(Text("tests")!, trees[1], request.GetProperty("secret").GetUInt64()));
            stricter["CS0436"] = ReportDiagnostic.Error;
        }
        CSharpCompilationOptions options = new(
            isScript ? OutputKind.ConsoleApplication : OutputKind.DynamicallyLinkedLibrary,
            optimizationLevel: OptimizationLevel.Release,
            allowUnsafe: true,
            concurrentBuild: false,
            specificDiagnosticOptions: stricter);
        var packages = Text("packages") is string folder ? References(folder) : [];
        return CSharpCompilation.Create("main", trees, framework.Concat(packages), options);
    }

    static string Describe(Diagnostic error) => (error.Location.IsInSource ? "" : "main.cs: ") + error;

    static IEnumerable<MetadataReference> References(string folder) =>
        Directory.GetFiles(folder, "*.dll").Select(file => MetadataReference.CreateFromFile(file));
}
