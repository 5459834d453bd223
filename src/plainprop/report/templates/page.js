for (const figure of document.querySelectorAll("figure")) {
  figure.querySelector("button").addEventListener("click", () => {
    // A saved figure has no style sheet, so it takes the page's fonts with it.
    for (const text of figure.querySelectorAll("text")) {
      text.style.fontFamily = getComputedStyle(text).fontFamily;
    }
    const svg = new XMLSerializer().serializeToString(figure.querySelector("svg"));
    const link = document.createElement("a");
    link.href = URL.createObjectURL(new Blob([svg], { type: "image/svg+xml" }));
    link.download = figure.id + ".svg";
    link.click();
  });
}
